"""Users' tables: what each column is for, and what its values mean."""
