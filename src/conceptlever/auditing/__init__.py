"""Runs the measurements, draws findings from them, and writes the report."""
