"""Attacks on a model's explanation, through its input (after Sinha et al., 2022)."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from conceptlever.attacks.inputs.attack import EFFORT, Bounds, InputChange, Threat, attack
from conceptlever.attacks.inputs.goals import all_of, cushion, leaving, reaching
from conceptlever.attacks.inputs.preparation import ready_for_attack
from conceptlever.core.concepts import ConceptSet
from conceptlever.core.edits import Edits, as_edit_tensor
from conceptlever.core.errors import LeverError, unknown_name
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State

# Takes a state, and the rows that it stands in for. Gives leads, as a `Goal` does.
Aim = Callable[[State, Tensor], Tensor]

# The lead of a condition that was not asked for. Infinity would spoil the gradients.
MET = 1e4


def steer_concepts(
    model: LeverModel,
    x: Tensor | np.ndarray,
    concepts: Edits | str,
    prediction: str = "any",
    *,
    tolerance: float | None = None,
    norm: float = 2,
    bounds: Bounds = (0.0, 1.0),
    mask: Tensor | np.ndarray | None = None,
    effort: int = EFFORT,
) -> InputChange:
    """Search, for each input, for the shortest change after which the model reads it as wished.

    Args:
        concepts: The values to be read, given as edits are. Or "keep", for each concept to keep
            its likeliest value; or "change", for at least one to lose it.
        prediction: Whether the class must "keep" or "change", or may be "any".
        tolerance: How near each probability must come to the value given. By default that value
            need only become the likeliest.
        norm, bounds, mask, effort: As for `smallest_input_change`.
    """
    if not isinstance(model, LeverModel) or not model.reads_concepts:
        raise LeverError("This needs a model that reads concepts, as `train` and `attach` give.")
    if prediction not in ("any", "keep", "change"):
        raise unknown_name("prediction", prediction, ("any", "keep", "change"))
    if tolerance is not None and not 0 < tolerance < 1:
        raise LeverError(f"The tolerance must lie between 0 and 1, not at {tolerance}.")
    with ready_for_attack(model) as model:
        threat = Threat.of(model, x, norm, bounds, mask)
        everyone = torch.arange(len(threat.x), device=threat.like.device)
        parts = threat.x.split(threat.batch_rows)
        starts = [model.predict(part) for part in parts]
        readings = torch.cat([start.concepts for start in starts])
        classes = torch.cat([start.logits.argmax(1) for start in starts])
        aim = _concept_aim(model, concepts, readings, tolerance)

        def goal(inputs: Tensor, rows: Tensor) -> Tensor:
            state = model.encode(inputs)
            leads = aim(state, rows)
            if prediction == "any":
                return leads
            if prediction == "keep":
                also = all_of(reaching(model.decide(state), classes[rows]))[:, None]
            else:
                leads, also = leads.amax(1, True), leaving(model.decide(state), classes[rows])
            return all_of(torch.stack(torch.broadcast_tensors(leads, also), dim=2))

        with torch.no_grad():
            pairs = zip(parts, everyone.split(threat.batch_rows), strict=True)
            already = torch.cat([goal(part, rows).amax(1) > 0 for part, rows in pairs])
        return attack(goal, threat, already, effort)


def _concept_aim(
    model: LeverModel, wish: Edits | str, readings: Tensor, tolerance: float | None
) -> Aim:
    concepts = model.concept_set
    if not isinstance(wish, str):
        values = as_edit_tensor(wish, concepts, len(readings)).detach().to(readings)
        values = concepts.complete(values, readings)
    elif wish in ("keep", "change"):
        values = readings
    else:
        raise unknown_name("aim for the concepts", wish, ("keep", "change"))
    leaves = isinstance(wish, str) and wish == "change"
    if leaves and tolerance is not None:
        raise LeverError('A tolerance says how near to come, so it does not go with "change".')
    wanted, asked = concepts.to_answers(values), concepts.known(values)
    _, answers = concepts.best_answers(wanted.nan_to_num())

    def aim(state: State, rows: Tensor) -> Tensor:
        logs = _log_answers(concepts, model.concept_logits(state))
        if tolerance is not None:
            read = concepts.to_answers(model.read(state))
            return all_of(_nearness(logs, read, wanted[rows], tolerance))[:, None]
        others, _ = concepts.best_answers(logs.scatter(1, answers[rows], -torch.inf))
        leads = logs.gather(1, answers[rows]) - others
        if leaves:
            return -leads - cushion(logs)
        return all_of((leads - cushion(logs)).where(asked[rows], MET))[:, None]

    return aim


def _log_answers(concepts: ConceptSet, logits: Tensor) -> Tensor:
    """Each answer's log probability (N x A), which has a gradient where a sigmoid has none."""
    layout = concepts.layout(logits.device)
    scores = logits[:, layout.answer_column] * ~layout.answer_negated
    scores = scores - concepts.best_answers(scores.detach())[0][:, layout.answer_concept]
    return scores - concepts.sum_answers(scores.exp()).log()[:, layout.answer_concept]


def _nearness(logs: Tensor, read: Tensor, wanted: Tensor, tolerance: float) -> Tensor:
    """Leads that are positive where each probability is within the tolerance (N x 2A)."""
    low, high = wanted - tolerance, wanted + tolerance
    above = (logs - low.log()).where(low > 0, MET)
    below = (high.log() - logs).where(high < 1, MET)
    leads = torch.cat([above, below], dim=1) - cushion(logs)
    # A model that rounds its concepts may read something other than its logits say.
    missed = ((read - wanted).abs() > tolerance).any(1, keepdim=True)
    return leads.where(~missed, leads.clamp(max=0))
