"""Finds out whether a network's outputs stand in another order than the data's classes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse, stats

from conceptlever.core.errors import argument

# Each cycle of classes that is moved must raise their mean recall by this much.
LEAST_GAIN = 0.25
# The other order must close this share of the gap between guessing and no errors.
LEAST_SKILL = 0.35
SIGNIFICANCE = 0.001


@dataclass(frozen=True)
class BetterOrder:
    """An order of the classes that fits a network's predictions far better than the data's.

    Attributes:
        significant: Whether the rows are enough to rule chance out.
    """

    classes: tuple[str, ...]
    accuracy: float
    accuracy_now: float
    rows: int
    significant: bool

    @property
    def text(self) -> str:
        return (
            "Another order of the classes fits the network's outputs far better. It gives an "
            f"accuracy of {self.accuracy:.1%} in place of {self.accuracy_now:.1%}, on "
            f"{self.rows:,} rows."
        )

    @property
    def as_argument(self) -> str:
        return argument("classes", list(self.classes))


def better_order(
    predicted: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> BetterOrder | None:
    """The best order of the classes for these predictions, if it is far better than theirs.

    It is the best assignment on the confusion matrix. Some assignment always fits a few rows, so
    its gain is tested on other rows than it was chosen on, by a sign test. The usual ways to sort
    names need no such choosing, and are preferred where they fit about as well.
    """
    count, right = len(classes), predicted == labels
    order = _assignment(predicted, labels, count)
    if (order == np.arange(count)).all():
        return None
    # Each class's rows go to the two halves in turn.
    half = np.argsort(np.argsort(labels, kind="stable")) % 2 == 0
    held_out = np.empty_like(right)
    for part in (half, ~half):
        chosen = _assignment(predicted[~part], labels[~part], count)
        held_out[part] = chosen[predicted[part]] == labels[part]
    usual = max(_usual_orders(classes), key=lambda o: (o[predicted] == labels).sum())
    if (fits := usual[predicted] == labels).sum() >= max(held_out.sum(), right.sum() + 1):
        gain, best_gain = (each.sum() - right.sum() for each in (fits, order[predicted] == labels))
        order, held_out = (usual, fits) if gain >= 0.75 * best_gain else (order, held_out)
    accuracy, guessing = (order[predicted] == labels).mean(), commonest_share(labels)
    gained, lost = int((held_out & ~right).sum()), int((right & ~held_out).sum())
    if accuracy <= guessing + LEAST_SKILL * (1 - guessing):
        return None
    significant = stats.binom.sf(gained - 1, gained + lost, 0.5) < SIGNIFICANCE
    names = tuple(classes[c] for c in order)
    return BetterOrder(names, float(accuracy), float(right.mean()), len(labels), bool(significant))


def commonest_share(labels: np.ndarray) -> float:
    """The accuracy of always giving the commonest class."""
    return np.bincount(labels).max() / len(labels)


def _assignment(predicted: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """For each output, its class. Outputs stay in place unless moving them gains clearly."""
    # Only the classes that some wrong row involves can move.
    wrong = predicted != labels
    involved = np.union1d(predicted[wrong], labels[wrong])
    confusion = sparse.csr_array((np.ones(len(labels)), (predicted, labels)), (count, count))
    hits, n = confusion[involved][:, involved].toarray(), len(involved)
    own, best = optimize.linear_sum_assignment(hits + np.eye(n) / (n + 1), maximize=True)
    moves = sparse.csr_array((np.ones(n), (own, best)), (n, n))
    _, cycle = sparse.csgraph.connected_components(moves)
    # In recall, a network that gives the same class for all rows gains nothing by any order.
    rows = np.bincount(labels, minlength=count)[involved]
    recall = hits / rows.clip(min=1)
    gain = np.bincount(cycle, recall[own, best] - recall[own, own])
    moved = (gain >= LEAST_GAIN * np.bincount(cycle, rows > 0))[cycle]
    order = np.arange(count)
    order[involved[moved]] = involved[best[moved]]
    return order


def _usual_orders(classes: Sequence[str]) -> list[np.ndarray]:
    """By code point as in torchvision's `ImageFolder`, ignoring case, and by number as in timm."""

    def natural(name: str) -> list[object]:
        parts = re.split(r"(\d+)", name.lower())
        return [int(part) if i % 2 else part for i, part in enumerate(parts)]

    keys = ([key(name) for name in classes] for key in (str, str.casefold, natural))
    return [np.array(sorted(range(len(classes)), key=each.__getitem__)) for each in keys]
