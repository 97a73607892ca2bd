"""Rows of inputs, classes and concept labels, and the readers that make them."""
