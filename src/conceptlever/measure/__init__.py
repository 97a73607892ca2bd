"""Measurements, each written once against the four steps."""
