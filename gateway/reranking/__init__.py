"""Scores of documents against a query, by a local model."""
