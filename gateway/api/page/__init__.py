"""The page at /. Its files are in `static/`, and need no build step."""
