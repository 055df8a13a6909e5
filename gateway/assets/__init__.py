"""Models and tiktoken files on this machine: the store, look-ups, bundles and imports.

Only `pull` and what it calls (`hub`, `pull_encoding`) touch the network. The server imports
`models` and `encodings`, which import none of those.
"""
