"""The arithmetic of vector stores. It knows no model, no key and no database.

A file's text is cut into `chunks`. Their vectors and `terms` are written to the file's `segment`.
Many segments are joined into a `pack` in memory, and `scoring` finds the best chunks among packs.
"""
