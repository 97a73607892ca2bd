"""Flips in L1, L∞ and L0, by sorting or as linear and integer programs."""
