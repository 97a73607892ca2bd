"""Saves and loads models, and reads users' networks, weights and heads."""
