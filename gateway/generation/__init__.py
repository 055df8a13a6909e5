"""Text, by a local model: a request becomes prompts, and tokens become events."""
