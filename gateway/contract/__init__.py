"""The upper seam: requests, events, errors, and the tasks that a model can do."""
