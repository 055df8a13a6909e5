"""Measures any OpenAI-compatible server from outside. The server knows nothing of this package."""
