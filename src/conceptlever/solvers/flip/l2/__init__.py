"""Flips in L2, as quadratic programs. `cpu` is the entry point; `batched` serves a GPU.

`targeted` and `untargeted` are the Numba kernels. Both solve their programs with `dual`, which
projects onto a `region`.
"""
