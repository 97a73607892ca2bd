"""The attacks that depend on the network alone. Models that share a network share them too."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.attacks.inputs.attack import LEAST_EFFORT, InputChange, change_of
from conceptlever.attacks.inputs.goals import untargeted_margins
from conceptlever.attacks.inputs.grid.one_level import flip_within_one_level
from conceptlever.attacks.inputs.masking.gradients import gradient_of, traced
from conceptlever.attacks.inputs.preparation import ready_for_attack, working_like
from conceptlever.attacks.inputs.smallest_change import batched_logits, smallest_input_change
from conceptlever.attacks.spaces.input_space import InputSpace
from conceptlever.attacks.spaces.search import shortened, smallest_change_in
from conceptlever.auditing.sections.examples import evenly_spaced
from conceptlever.auditing.sections.input_attacks.gallery import EXAMPLES
from conceptlever.auditing.sections.input_attacks.sizes import WHITE, is_eight_bit
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.models.spilling import spilled

# Two networks count as one if their normalised logits and gradients differ by less than this.
TOLERANCE = 1e-4


@dataclass(frozen=True)
class NetworkAttack:
    """What all attacks found for a sample of rows. A change found by one counts for all figures.

    Attributes:
        smallest: Each row's shortest change.
        one_level: For images, each row's change of at most one grey level, if one was found.
        shown: The positions of the gallery's rows, from the easiest to flip to the hardest.
        examples: Their changed inputs. Images among them can be saved as 8-bit files.
    """

    smallest: InputChange
    one_level: InputChange | None
    shown: Tensor
    examples: Tensor

    @classmethod
    def of(cls, rows: Evaluation, x: Tensor, space: InputSpace, effort: int) -> "NetworkAttack":
        if rows.data.inputs.are_images:
            return _attack_images(rows, x, space, effort)
        smallest = smallest_change_in(space, rows.model, x, rows.labels, effort)
        shown = _spread(smallest.distance)
        return cls(_on_disk(smallest), None, shown, smallest.changed[shown])

    def fools(self, rows: Evaluation) -> bool:
        """Whether every change in it flips this model too."""
        tests = [(self.examples, rows.labels[self.shown])]
        for change in filter(None, (self.smallest, self.one_level)):
            found = _flipped(change.distance)
            tests.append((change.changed[found], rows.labels[found]))
        return all(_misclassifies(rows, *test) for test in tests)


@dataclass(frozen=True)
class Behaviour:
    """Tells whether two models are one network, wherever each was loaded from.

    Tuning scales the logits, and equal weights may sit in different code. So it compares the
    direction of the logits, and also of the gradient at a few noisy inputs.
    """

    x: Tensor
    directions: tuple[Tensor, ...]

    @classmethod
    def of(cls, rows: Evaluation, x: Tensor, space: InputSpace) -> "Behaviour":
        with ready_for_attack(rows.model) as model:
            size = space.reach if space.unit != "input units" else x.std().nan_to_num()
            noisy = x[[0, -1]] + 0.01 * size.to(x) * torch.randn_like(x[[0, -1]])
            noisy = noisy.to(working_like(model, x)).requires_grad_()
            logits = traced(model, noisy)
            gradient = gradient_of(logits[:, 0] - logits[:, 1:].mean(1), noisy)
        parts = [part - part.mean(1, keepdim=True) for part in (rows.logits, logits.detach())]
        units = (F.normalize(part.cpu().double().flatten(), dim=0) for part in (*parts, gradient))
        return cls(x, tuple(units))

    def matches(self, other: "Behaviour") -> bool:
        pairs = zip(self.directions, other.directions, strict=True)
        return torch.equal(self.x, other.x) and all(
            a.shape == b.shape and (a - b).norm() < TOLERANCE for a, b in pairs
        )


def _attack_images(rows: Evaluation, x: Tensor, space: InputSpace, effort: int) -> NetworkAttack:
    one_level = as_files = flip_within_one_level(rows.model, x, rows.labels)
    smallest = _measured_in(space, one_level)
    if effort:
        found = smallest_change_in(space, rows.model, x, rows.labels, effort)
        one_level = _with_signs_of(found, one_level, rows)
        smallest = shortened(found, one_level.changed, _flipped(one_level.distance), space)

    shown = _spread(smallest.distance)
    points, is_file = as_files.changed.clone(), _flipped(as_files.distance)
    if effort and len(shown):
        # This finds the few pixels that are enough, where the one-level attack moves all of them.
        problem = rows.model, x[shown], rows.labels[shown], space.norm
        sparse = smallest_input_change(
            *problem, levels=WHITE + 1, effort=max(LEAST_EFFORT, effort // 3)
        )
        better = sparse.distance < _measured_in(space, as_files).distance[shown]
        points[shown[better]], is_file[shown[better]] = sparse.changed[better], True
        smallest = shortened(smallest, points, is_file, space)
        is_small = (points - x).flatten(1).abs().amax(1) <= 1.001 / WHITE
        one_level = _with_one_level(one_level, points, is_file & is_small)
    if space.norm == torch.inf:  # rounding must not take one level beyond a budget of one level
        smallest = replace(smallest, distance=smallest.distance.minimum(one_level.distance))
    shown = shown[is_file[shown]]
    return NetworkAttack(_on_disk(smallest), _on_disk(one_level), shown, points[shown])


def _with_signs_of(found: InputChange, one_level: InputChange, rows: Evaluation) -> InputChange:
    """`one_level`, after its surviving rows have also moved one level the way that `found` does."""
    x, tried = found.original, one_level.distance.isinf() & found.distance.isfinite()
    moved = (x + found.delta.sign() / WHITE).clamp(0, 1)
    # Images that are not 8-bit are not confined to that grid, and so neither is their attacker.
    moved = (moved * WHITE).round() / WHITE if is_eight_bit(x) else moved
    works = tried.clone()
    margins = untargeted_margins(_logits(rows, moved[tried]), rows.labels[tried])
    works[tried] = (margins > 0).any(1).cpu()
    return _with_one_level(one_level, moved, works)


def _with_one_level(one_level: InputChange, points: Tensor, works: Tensor) -> InputChange:
    """`one_level`, with the `points` that work for rows that it had not flipped."""
    new = works & one_level.distance.isinf()
    changed = points.where(new[:, None, None, None], one_level.changed)
    return change_of(one_level.original, changed, one_level.distance.where(~new, 1 / WHITE))


def _measured_in(space: InputSpace, change: InputChange) -> InputChange:
    distance = space.length(change.delta).where(_flipped(change.distance), change.distance)
    return change_of(change.original, change.changed, distance)


def _flipped(distance: Tensor) -> Tensor:
    return (distance > 0) & distance.isfinite()


def _spread(distance: Tensor) -> Tensor:
    """The positions of a few flipped rows, evenly spaced from the easiest to the hardest."""
    flipped = _flipped(distance).nonzero()[:, 0]
    return flipped[evenly_spaced(distance[flipped].argsort(), EXAMPLES)]


def _logits(rows: Evaluation, x: Tensor) -> Tensor:
    with ready_for_attack(rows.model) as model:
        return batched_logits(model, x) if len(x) else rows.logits[:0]


def _misclassifies(rows: Evaluation, x: Tensor, labels: Tensor) -> bool:
    return bool((_logits(rows, x).argmax(1) != labels).all())


def _on_disk(change: InputChange) -> InputChange:
    """It is kept until the audit ends, so large inputs go to a mapped file."""
    return replace(change, changed=spilled([change.changed], len(change.changed)))
