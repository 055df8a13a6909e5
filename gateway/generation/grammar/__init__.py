"""What a reply may hold, from its schemas and tools, said to llguidance."""
