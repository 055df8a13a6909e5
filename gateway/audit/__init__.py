"""The audit log: what a record says, how records are chained, and how they are written and read.

`docs/formats.md` describes the format. `service/auditor.py` makes the records.
"""
