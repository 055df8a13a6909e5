"""Whisper: its files, its tokens, and one window of sound through it."""
