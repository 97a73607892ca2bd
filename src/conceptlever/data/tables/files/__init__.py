"""Table files as strings. `reading.read_table` picks the format and finds the header."""
