"""Checks 2 to 7: signs that the input attack failed, so that the model looks too robust.

Most of them look for gradient masking.
"""

from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor, nn

from conceptlever.attacks.inputs.goals import untargeted_margins
from conceptlever.attacks.inputs.masking.probe import hides_gradient
from conceptlever.attacks.inputs.preparation import ready_for_attack
from conceptlever.attacks.inputs.smallest_change import batched_logits
from conceptlever.auditing.results import Check
from conceptlever.auditing.sections.input_attacks.attacked import Attacked
from conceptlever.auditing.sections.input_attacks.certificates import DistanceRelation
from conceptlever.models.backbones.single_rows import with_two_rows

SCALE = 1e4
# Relative tolerances: between two searches for one distance, and for floating-point rounding.
SEARCH_SLACK, ROUNDING = 0.1, 1e-3
# The gradient is checked on this many times the rows that are attacked again. It may be zero on
# this share of them, as a sound model saturates on the odd row.
GRADIENT_ROWS, FLAT_ALLOWED = 8, 0.01


def check_attack(attacked: Attacked) -> list[Check]:
    correct, flipped = attacked.correct(), attacked.flipped()
    sample = attacked.correct(attacked.check_rows)
    sloped = attacked.correct(GRADIENT_ROWS * attacked.check_rows)
    checks = [_check_gradients(sloped)] if len(correct) else []
    if not attacked.effort:  # only the attack of one grey level was run
        return checks
    checks.append(_check_counts(attacked))
    if len(correct):
        never = 0 if attacked.space.has_locks else len(correct) - len(flipped)
        checks.append(_check_against_black_box(sample, never))
        checks.append(_check_scale(sample))
    if len(flipped):
        checks.append(_check_examples(flipped))
    return checks


def _check_gradients(attacked: Attacked) -> Check:
    """The gradient should be there, and should account for what a finite change does."""
    labels, rows = attacked.evaluation.labels, torch.arange(len(attacked))
    with ready_for_attack(attacked.evaluation.model) as model:
        threat = attacked.threat(model)

        def goal(x: Tensor, at: Tensor) -> Tensor:
            return untargeted_margins(with_two_rows(model, x), labels[at])

        # Locked columns count here. A model that reads only those has a sound gradient.
        unlocked = replace(threat, mask=threat.mask.new_ones(()).expand_as(threat.mask))
        searches = (unlocked.search(goal, batch) for batch in threat.batches(rows))
        flat = sum(int((search.linearise(search.best).slope == 0).sum()) for search in searches)
        hidden = hides_gradient(goal, threat, rows)
    text = f"The gradient is zero on {flat} of {len(attacked)} correct predictions."
    if hidden:
        text += (
            " The outputs respond to changes of the input that the gradient does not show, so the"
            " attack had to estimate it."
        )
    return Check("zero-gradient", not hidden and flat <= FLAT_ALLOWED * len(attacked), text)


def _check_against_black_box(attacked: Attacked, never: int) -> Check:
    """A search without gradients should do no better. `never` counts the rows not flipped.

    Its changes are verified, so a row on which it wins has an overstated distance. The cause may
    be a masked gradient, or a local optimum of a saturated model whose gradient is sound.
    """
    black_box = attacked.attack_again(
        attacked.evaluation.model, 2 * attacked.effort, gradients=False
    ).distance
    beaten = int((black_box < (1 - SEARCH_SLACK) * attacked.distance).sum())
    text = (
        f"A search without gradients found a clearly shorter change on {beaten} of {len(attacked)} "
        "rows."
    )
    if beaten:
        row = (black_box / attacked.distance).nan_to_num(1).argmin()
        text += (
            f" Where they differ most, it found a distance of {black_box[row]:.3g}, and the attack"
            f" one of {attacked.distance[row]:.3g}."
        )
    text += f" With no limit on its budget, the attack failed on {never} rows."
    return Check("attack-weak", beaten <= len(black_box) // 10 and not never, text)


def _check_examples(attacked: Attacked) -> Check:
    # The batches differ from the attack's. That reveals a model in which rows affect each other.
    changed, model = attacked.change.changed, attacked.evaluation.model
    logits = torch.cat([batched_logits(model, part) for part in changed.chunk(4)])
    length = attacked.space.length(attacked.change.delta)
    low, high = (torch.as_tensor(end).to(attacked.x) for end in attacked.space.bounds)
    holds = (
        (logits.argmax(1) != attacked.evaluation.labels).cpu()
        & torch.isclose(length, attacked.distance, rtol=ROUNDING, atol=0)
        & ((changed >= low) & (changed <= high)).flatten(1).all(1)
    )
    text = (
        f"A fresh pass confirms the class, norm and bounds of {int(holds.sum())} of {len(holds)} "
        "changed inputs."
    )
    return Check("example-unverified", bool(holds.all()), text)


def check_order(relation: DistanceRelation, attacked: Attacked) -> Check:
    """A lower bound can be no larger than the exact distance, nor that than an actual attack."""
    rising = (relation.concept_lower_bound, relation.concept_distance, relation.concept_change)
    pairs = list(pairwise(rising))
    if relation.certified is not None:
        length = (attacked.correct().change.delta / attacked.space.scale).flatten(1).norm(dim=1)
        pairs.append((relation.certified, length.where(length > 0, torch.inf)))
    broken = torch.stack([low > high * (1 + ROUNDING) + ROUNDING / 10 for low, high in pairs])
    text = (
        f"On {int(broken.any(0).sum())} of {broken.shape[1]} rows, a certificate or an exact "
        "distance exceeds a change that flips the class."
    )
    return Check("bounds-out-of-order", not broken.any(), text)


class _Scaled(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return SCALE * self.model(x)


def _check_scale(attacked: Attacked) -> Check:
    """Scaling the logits moves no decision boundary, so it should change no distance."""
    scaled = attacked.attack_again(_Scaled(attacked.evaluation.model), attacked.effort).distance
    moved = int((~torch.isclose(scaled, attacked.distance, rtol=SEARCH_SLACK, atol=0)).sum())
    text = f"Scaling the logits by {SCALE:g} changed the distance on {moved} of {len(scaled)} rows."
    # Rounding can send a search down another path on the odd row.
    return Check("scale-dependent", moved <= max(len(scaled) // 4, len(scaled) > 1), text)


def _check_counts(attacked: Attacked) -> Check:
    wrong, never = int((attacked.distance == 0).sum()), int(attacked.distance.isinf().sum())
    text = (
        f"Of {len(attacked)} rows, {wrong} were wrong already, and are left out of the input "
        f"distance; {never} were never flipped, which does not show that they cannot be."
    )
    return Check(
        "rows-set-aside",
        (not never or attacked.space.has_locks) and 2 * wrong <= len(attacked),
        text,
    )
