"""Reads a model's folder: its config, its recipe for vectors, and how its weights are stored."""
