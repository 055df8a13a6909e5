"""A conversation to token ids: its turns, the model's template, and the window."""
