"""Vectors, by a local model."""
