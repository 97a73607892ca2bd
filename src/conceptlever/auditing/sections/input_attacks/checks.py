"""Checks 2 to 7: signs that an input attack was fooled, and makes a model look too robust."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from conceptlever.attacks.inputs.attack import Threat
from conceptlever.attacks.inputs.goals import leaving
from conceptlever.attacks.inputs.preparation import ready_for_attack
from conceptlever.attacks.inputs.smallest_change import logits_of, smallest_input_change
from conceptlever.auditing.results import Section
from conceptlever.auditing.sections.input_attacks.attacked import Attacked
from conceptlever.auditing.sections.input_attacks.plan import EFFORT

ROWS = 16
SCALE = 1e4
# How far two searches for one distance may differ, and two ways to work out one number.
SEARCH_SLACK, ROUNDING = 0.1, 1e-3


def add_checks(section: Section, attacked: Attacked) -> None:
    _check_counts(section, attacked)
    correct, sample, flipped = attacked.correct(), attacked.correct(ROWS), attacked.flipped()
    if len(correct):
        _check_gradients(section, correct)
        _check_blind(section, sample, never=len(correct) - len(flipped))
        _check_scale(section, sample)
    if len(flipped):
        _check_examples(section, flipped)
    # Any other head has no bound that an attack could contradict.
    if (relation := section.details.get("distance_relation")) and relation["concepts_alone"]:
        _check_order(section, relation, attacked)


def _check_gradients(section: Section, attacked: Attacked) -> None:
    labels, flat = attacked.trial.labels, 0
    with ready_for_attack(attacked.trial.model) as model:
        threat = Threat.of(model, attacked.x, attacked.norm, attacked.bounds)
        for rows in threat.batches(torch.arange(len(attacked))):
            search = threat.search(lambda x, at: leaving(model(x), labels[at]), rows)
            flat += int((search.slope(search.best).gradient == 0).all(1).sum())
    text = f"The gradient is zero on {flat} of {len(attacked)} correct predictions."
    section.check("zero-gradient", not flat, text)


def _check_blind(section: Section, attacked: Attacked, never: int) -> None:
    blind = _again(attacked, attacked.trial.model, effort=2 * EFFORT, gradients=False)
    beaten = int((blind < (1 - SEARCH_SLACK) * attacked.distance).sum())
    text = (
        f"A search without gradients found a clearly shorter change on {beaten} of {len(blind)} "
        f"rows. With no limit on its budget, the attack failed on {never} rows."
    )
    section.check("attack-weak", beaten <= len(blind) // 10 and not never, text)


def _check_examples(section: Section, attacked: Attacked) -> None:
    # In other batches than the attack used, which shows up a model whose rows affect each other.
    changed, model = attacked.change.changed, attacked.trial.model
    logits = torch.cat([logits_of(model, part) for part in changed.chunk(4)])
    length = torch.linalg.vector_norm(attacked.change.delta.flatten(1), attacked.norm, dim=1)
    low, high = attacked.x.new_tensor(attacked.bounds)  # rounded as the attack had them
    holds = (
        (logits.argmax(1) != attacked.trial.labels).cpu()
        & torch.isclose(length, attacked.distance, rtol=ROUNDING, atol=0)
        & ((changed >= low) & (changed <= high)).flatten(1).all(1)
    )
    text = (
        f"A fresh pass confirms the class, norm and bounds of {int(holds.sum())} of {len(holds)} "
        "changed inputs."
    )
    section.check("example-unverified", bool(holds.all()), text)


def _check_order(section: Section, relation: dict, attacked: Attacked) -> None:
    rising = ("concept_lower_bound", "concept_distance", "concept_change")
    pairs = list(pairwise(relation[key] for key in rising))
    if relation["certified"] is not None:
        length = attacked.correct().change.delta.flatten(1).norm(dim=1)
        pairs.append((relation["certified"], length.where(length > 0, torch.inf)))
    broken = torch.stack([low > high * (1 + ROUNDING) + ROUNDING / 10 for low, high in pairs])
    text = (
        f"On {int(broken.any(0).sum())} of {broken.shape[1]} rows, a certificate or an exact "
        "distance exceeds a change that flips the class."
    )
    section.check("bounds-out-of-order", not broken.any(), text)


class _Scaled(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return SCALE * self.model(x)


def _check_scale(section: Section, attacked: Attacked) -> None:
    scaled = _again(attacked, _Scaled(attacked.trial.model), effort=EFFORT)
    moved = int((~torch.isclose(scaled, attacked.distance, rtol=SEARCH_SLACK, atol=0)).sum())
    text = f"Scaling the logits by {SCALE:g} changed the distance on {moved} of {len(scaled)} rows."
    # Rounding can send a search down another path on the odd row.
    section.check("scale-dependent", moved <= len(scaled) // 4, text)


def _check_counts(section: Section, attacked: Attacked) -> None:
    wrong, never = int((attacked.distance == 0).sum()), int(attacked.distance.isinf().sum())
    text = (
        f"Of {len(attacked)} rows, {wrong} were wrong already, and are left out of the input "
        f"distance; {never} were never flipped, which does not show that they cannot be."
    )
    section.check("rows-set-aside", not never and 2 * wrong <= len(attacked), text)


def _again(attacked: Attacked, net: nn.Module, effort: int, gradients: bool = True) -> Tensor:
    problem = (attacked.x, attacked.trial.labels, attacked.norm, attacked.bounds)
    return smallest_input_change(net, *problem, effort=effort, gradients=gradients).distance
