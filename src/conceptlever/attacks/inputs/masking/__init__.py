"""Gradient masking: how to notice it, and gradients to use instead (Athalye et al., 2018)."""
