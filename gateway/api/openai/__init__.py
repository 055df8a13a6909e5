"""OpenAI's routes. A module a resource: its structs, its handlers and their translation."""
