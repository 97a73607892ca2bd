"""Draws a report: its HTML, charts, pictures and opening sentences."""
