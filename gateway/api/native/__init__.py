"""The routes that are inhouse's own: counting, plain generation, health and metrics."""
