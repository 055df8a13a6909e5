"""The wire. A package a dialect, and none imports another; `http` is what they share."""
