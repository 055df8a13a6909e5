"""Continuous batching over a pool of KV blocks. Integers only: no tensor is opened here."""
