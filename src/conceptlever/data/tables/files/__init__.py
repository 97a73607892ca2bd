"""Table files as grids of strings: CSV, workbooks, Parquet and JSON Lines."""
