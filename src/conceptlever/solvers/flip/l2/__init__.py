"""Flips in L2, as quadratic programs: compiled kernels for the CPU."""
