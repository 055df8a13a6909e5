"""The process: its signals, its socket, its log, the app's wiring and the banner."""
