"""Concept labels from a vision-language model."""
