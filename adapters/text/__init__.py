"""Tokenizers, tiktoken's encodings, and the grammar matcher."""
