"""Anthropic's Messages, as a translation to the one request and from its events."""
