"""Attacks on inputs that take only certain values, such as 8-bit pixels or whole numbers."""
