"""DDN: the decoupled direction and norm attack (Rony et al., 2019), for L2."""

import torch

from conceptlever.attacks.inputs.search import Search, cosine_schedule


def ddn(search: Search, steps: int) -> None:
    """From δ = 0, follow the normalised gradient g, and rescale δ to a norm ε that adapts.

        ε ← 0.95·ε if δ is adversarial, else 1.05·ε;    δ ← δ + α·ε·g;    δ ← clip(ε·δ / |δ|)

    α falls from 1 to 0.01. Unlike in the paper, the step is relative to ε, and g is the gradient
    of the margin and not of the cross-entropy.
    """
    delta, radius = torch.zeros_like(search.origin), search.starting_radius()
    for rate in cosine_schedule(1.0, 0.01, steps):
        here = search.linearise(delta)
        radius = radius * torch.where(here.adversarial, 0.95, 1.05)
        delta = delta + rate * radius * here.gradient
        delta = search.clip(delta * (radius / search.length(delta)).nan_to_num(0, 0))
