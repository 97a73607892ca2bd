"""Interventions on a black box, as in Laguna et al. (2024): edit an activation through a probe.

Given an activation z, a probe q that reads concepts from it, and the wanted concept values c′:

    z′ = argmin  distance(z, z′) + strength · cross-entropy(q(z′), c′)

`linear_probe` solves this exactly for a linear probe, by Newton's method. `any_probe` finds a local
optimum for any other, by L-BFGS. The Euclidean distance has no derivative at z′ = z. That point is
called the *kink* here, and it is the optimum when the cross-entropy's gradient is too small.
"""
