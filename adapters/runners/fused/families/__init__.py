"""The decoders that the core knows. Each is a `Family`: see `family.py`."""
