"""The data folder: files, batches, vector stores and conversations, in SQLite and plain files.

`things` says what is kept. The `Depot` runs transactions, in which a `Shelf` holds one key's
things. `docs/formats.md` describes what is on the disk.
"""
