"""Interventions on a black box, as in Laguna et al. (2024): edit an activation through a probe.

Given an activation z, a probe q that reads concepts from it, and the wanted concept values c′:

    z′ = argmin  distance(z, z′) + strength · cross-entropy(q(z′), c′)

`linear_probe` solves this exactly for a linear probe, by Newton's method: `newton` does so in
batched torch, and `cpu` in a compiled kernel. `any_probe` finds a local optimum for any other
probe, by L-BFGS.

The Euclidean distance has no derivative at z′ = z. That point is called the *kink* here. It is the
optimum if the second term's gradient there has a norm of at most 1.
"""
