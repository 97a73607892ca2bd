"""Concepts that overrule the class: where the two disagree, predictions follow the concept.

A *marker* of a class is a value that most of its rows have, and few others. The rows where the two
disagree, such as a cow on a beach, show which of them the model goes by. This needs no edits, and
so it also holds for a probed network, whose edits move every concept that goes with the one set.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy import stats
from torch import Tensor

from conceptlever.metrics.evaluation import Evaluation

# A marker is at least so much more common in its class than in the others.
LEAST_ASSOCIATION = 0.5
# It overrules the class on at least so many disagreeing rows, and on so large a share of them
# beyond the model's usual errors, at this significance for all markers together.
FEWEST_FOLLOWED, LEAST_EXCESS, SIGNIFICANCE = 4, 0.3, 0.01


@dataclass(frozen=True)
class Marker:
    """A concept's value that goes with a class.

    Attributes:
        in_class: The share of the class's rows that have the value; `elsewhere`, of other rows.
        disagreeing: The rows of the class without the value, and of other classes with it.
        followed: On how many of them the class is predicted just if the value is there.
        expected: How many that would be if the model erred there as it does on the other rows.
    """

    concept: str
    value: str
    label: str
    in_class: float
    elsewhere: float
    disagreeing: int
    followed: int
    expected: float


def overruling_markers(test: Evaluation) -> list[Marker]:
    """The markers that predictions follow against the class: one for a concept, clearest first."""
    # Each is 2 x A x C, for rows without the value and with it.
    inside, found, outside, mistaken = sum(map(_counts, test.blocks()), torch.tensor(0)).cpu()
    in_class, elsewhere = inside[1] / inside.sum(0), outside[1] / outside.sum(0)
    disagreeing, followed = inside[0] + outside[1], inside[0] - found[0] + mistaken[1]
    miss_rate = (inside[1] - found[1] + 0.5) / (inside[1] + 1)
    false_alarm_rate = (mistaken[0] + 0.5) / (outside[0] + 1)
    expected = inside[0] * miss_rate + outside[1] * false_alarm_rate
    is_marker = in_class - elsewhere >= LEAST_ASSOCIATION
    overrules = (followed >= FEWEST_FOLLOWED) & (followed - expected >= LEAST_EXCESS * disagreeing)
    tested = []
    for answer, label in (is_marker & overrules).nonzero().tolist():
        at = answer, label
        n, k, usual = int(disagreeing[at]), int(followed[at]), float(expected[at])
        shares = float(in_class[at]), float(elsewhere[at])
        concept, value = test.model.concept_set.answers[answer]
        marker = Marker(concept, value, test.model.classes[label], *shares, n, k, usual)
        tested.append((stats.binom.sf(k - 1, n, usual / n), marker))
    clearest: dict[str, Marker] = {}
    for p, marker in sorted(tested, key=lambda pair: pair[0]):
        if p * int(is_marker.sum()) < SIGNIFICANCE:
            clearest.setdefault(marker.concept, marker)
    return list(clearest.values())


def _counts(block: Evaluation) -> Tensor:
    """4 x 2 x A x C: the rows of a class, those predicted as it, and the same for other rows."""
    concepts, classes = block.model.concept_set, len(block.model.classes)
    has = concepts.to_value_probabilities(concepts.rounded(block.truth)).float()
    sides = torch.stack([1 - has, has]).nan_to_num().mT
    true, said = (F.one_hot(c, classes).float() for c in (block.labels, block.logits.argmax(1)))
    inside, found, predicted = (sides @ rows for rows in (true, true * said, said))
    return torch.stack([inside, found, sides.sum(2, keepdim=True) - inside, predicted - found])
