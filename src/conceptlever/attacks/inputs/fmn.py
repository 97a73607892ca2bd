"""FMN: the fast minimum-norm attack (Pintor et al., 2021)."""

from conceptlever.attacks.inputs.search import Search, cosine_schedule


def fmn(search: Search, steps: int) -> None:
    """From the best δ so far, alternate a step of the budget ε with a projected gradient step.

        ε ← (1 − γ) · min(ε, best distance)                     if δ is adversarial
        ε ← (1 + γ) · ε                                         if not, but an earlier δ was
        ε ← (1 + γ) · min(2ε, |δ| + gap to the linear boundary)  if none has been yet
        δ ← project(δ + α·ε·g)

    γ falls from 0.03 to 0.001, and α from 0.2 to 0.002. Unlike in the paper, the step is relative
    to ε. The gradient g has norm 1 under L2, and a root mean square of 1 under L∞.
    """
    delta, radius = search.best, search.starting_radius()
    schedules = cosine_schedule(0.2, 0.002, steps), cosine_schedule(0.03, 0.001, steps)
    for rate, gamma in zip(*schedules, strict=True):
        here = search.linearise(delta)
        to_boundary = (search.length(delta) + here.gap).minimum(2 * radius)
        grown = radius.where(search.found, to_boundary) * (1 + gamma)
        radius = (radius.minimum(search.distance) * (1 - gamma)).where(here.adversarial, grown)
        # L∞ uses the gradient too, not its sign, so entries that hardly matter do not oscillate.
        size = here.gradient.square().mean(1, keepdim=True).sqrt() if search.norm != 2 else 1
        step = (here.gradient / size).nan_to_num(0, 0, 0)
        delta = search.project(delta + rate * radius * step, radius)
