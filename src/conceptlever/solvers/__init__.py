"""Optimisation problems on tensors. Nothing here knows a model."""
