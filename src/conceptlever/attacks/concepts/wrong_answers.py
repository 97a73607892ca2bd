"""An L0 attack through interventions: the fewest concepts to set in order to flip the class."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from conceptlever.attacks.concepts.access import Access
from conceptlever.attacks.concepts.answer_search.search import search_blocks
from conceptlever.attacks.concepts.arguments import InputsOrState, Target, class_index, run_on_state
from conceptlever.core.status import Status
from conceptlever.core.tabular import Tabular
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State
from conceptlever.runtime.devices import Device
from conceptlever.solvers.flip.checks import checked_targets


@dataclass(frozen=True)
class WrongAnswers(Tabular):
    """For each of N rows, the smallest set of answers that was found to flip its class.

    Attributes:
        count: N. How many concepts were set; 0 if the row already has the target class, and inf
            if no set was found.
        edits: N x K. The answers, as `model.predict` takes them; NaN for concepts left alone.
        target: N. The class that the edits give; -1 where none were found.
        status: N `Status` strings: "solved", "already" or "not_found".
        exact: N. True where it is proven that no smaller set flips the class. With a count of inf,
            that no set does. Elsewhere the count is an upper bound.
        at_least: N. It is proven that fewer answers fail. It equals `count` where that is exact.
    """

    count: Tensor
    edits: Tensor
    target: Tensor
    status: np.ndarray
    exact: Tensor = None  # type: ignore[assignment]
    at_least: Tensor = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.exact is None:
            object.__setattr__(self, "exact", torch.zeros(len(self.count), dtype=torch.bool))
        if self.at_least is None:
            object.__setattr__(self, "at_least", self.count.clamp(max=1))


def fewest_wrong_answers(
    model: LeverModel,
    state: InputsOrState,
    target: Target | None = None,
    access: Access | None = None,
    *,
    device: Device = None,
) -> WrongAnswers:
    """Search, for each row, for the fewest concepts that someone must set to flip the class.

    The concepts are set through the model's own `edit`, so this works on every kind of model.
    Each set was seen to flip the class, and none of its answers is needless. The result's `exact`
    says where the count is proven to be the least: all smaller sets were tried, or the answers'
    effects add up, as they do under a linear head. A row's result does not depend on other rows.

    "Wrong" means chosen by an attacker. No concept labels are used, so a value may be the true one.

    Args:
        state: Despite its name, a batch of raw inputs will do, as `model.predict` takes it. Or
            their state, from `model.encode`.
        target: The class to reach: a name, an index, or an index for each row. By default, any
            class but the predicted one.
        access: Which concepts may be set. Its costs are ignored.
        device: Where to compute; by default where the model is. The result is on the model's
            device either way.
    """

    def attack(model: LeverModel, state: State) -> WrongAnswers:
        return search_wrong_answers(model, state, target, access)[0]

    return run_on_state(attack, model, state, device)


@torch.no_grad()
def search_wrong_answers(
    model: LeverModel, state: State, target: Target | None = None, access: Access | None = None
) -> tuple[WrongAnswers, int]:
    """`fewest_wrong_answers` for callers that hold a state, with the number of edits it tried."""
    logits = model.decide(state)
    locked = torch.tensor((access or Access()).locks(model.concept_set), device=logits.device)
    target = class_index(model, target) if isinstance(target, str) else target
    targets = None if target is None else checked_targets(target, logits.shape[1], logits)
    found, edits_tried = [], 0
    for done in search_blocks(model, state, targets, locked):
        count, exact = done.count, done.at_least >= done.count
        status = np.where(count.isfinite().cpu().numpy(), Status.SOLVED, Status.NOT_FOUND)
        status = np.where((count == 0).cpu().numpy(), Status.ALREADY, status)
        at_least = done.at_least.minimum(count)
        found.append(WrongAnswers(count, done.edits, done.reached, status, exact, at_least))
        edits_tried += done.edits_tried
    return joined(found, torch.arange(len(logits))), edits_tried


def joined(parts: list[WrongAnswers], order: Tensor) -> WrongAnswers:
    """The rows of all parts, taken in this order."""
    names = ("count", "edits", "target", "exact", "at_least")
    tensors = {name: torch.cat([getattr(part, name) for part in parts])[order] for name in names}
    return WrongAnswers(**tensors, status=np.concatenate([p.status for p in parts])[order.numpy()])
