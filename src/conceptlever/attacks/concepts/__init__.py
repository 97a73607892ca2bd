"""Attacks on the concept layer: the smallest change, and the fewest wrong answers."""
