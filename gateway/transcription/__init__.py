"""Recordings to text, with a model in this process. Start at `local.py`."""
