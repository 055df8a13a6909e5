"""The routes of vector stores: the `stores`, their `files`, and `search`."""
