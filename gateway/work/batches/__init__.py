"""Batches: their `lines`, `running` them, their `results`, and the `job` of a stored one."""
