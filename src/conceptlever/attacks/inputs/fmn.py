"""FMN: the fast minimum-norm attack (Pintor et al., 2021)."""

from conceptlever.attacks.inputs.search import Search, cosine, known_radius


def fmn(search: Search, steps: int) -> None:
    """Fast minimum norm (Pintor et al., 2021), from the best change so far."""
    delta, radius = search.best, known_radius(search)
    for rate, shrink in zip(cosine(0.2, 0.002, steps), cosine(0.03, 0.001, steps), strict=True):
        slope = search.slope(delta)
        ahead = (search.length(delta) + slope.gap).minimum(2 * radius) * (1 + shrink)
        grown = (radius * (1 + shrink)).where(search.found, ahead)
        radius = (radius.minimum(search.distance) * (1 - shrink)).where(slope.reached, grown)
        # Entries keep their proportions under L∞ too, so those that hardly matter settle slowly.
        size = slope.gradient.square().mean(1, keepdim=True).sqrt() if search.norm != 2 else 1
        step = (slope.gradient / size).nan_to_num(0, 0, 0)
        delta = search.within(delta + rate * radius * step, radius)
