"""Reads a real expert's answers: `reading` the table, its `cases`, and its `values`."""
