"""DDN: decoupled direction and norm (Rony et al., 2019)."""

import torch

from conceptlever.attacks.inputs.search import Search, cosine, known_radius


def ddn(search: Search, steps: int) -> None:
    """Decoupled direction and norm (Rony et al., 2019), for L2, from the unchanged input."""
    delta, radius = torch.zeros_like(search.origin), known_radius(search)
    for rate in cosine(1.0, 0.01, steps):
        slope = search.slope(delta)
        radius = radius * torch.where(slope.reached, 0.95, 1.05)
        delta = delta + rate * radius * slope.gradient
        delta = search.boxed(delta * (radius / search.length(delta)).nan_to_num(0, 0))
