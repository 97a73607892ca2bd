"""Adversarial inputs that change what concepts a model reads (after Sinha et al., 2022)."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from conceptlever.attacks.inputs.attack import EFFORT, InputChange, attack
from conceptlever.attacks.inputs.goals import (
    all_of,
    rounding_allowance,
    targeted_margin,
    untargeted_margins,
)
from conceptlever.attacks.inputs.preparation import ready_for_attack
from conceptlever.attacks.inputs.threat import Bounds, PerEntry, Threat
from conceptlever.core.concepts import ConceptSet
from conceptlever.core.edits import Edits, as_edit_tensor
from conceptlever.core.errors import LeverError, argument, unknown_name
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State
from conceptlever.runtime.devices import Device

# Like a `Goal`, but it takes the inputs' state.
ConceptGoal = Callable[[State, Tensor], Tensor]

# The margin of a condition that does not apply. Infinity would make the gradients NaN.
ALWAYS_MET = 1e4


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
    levels: PerEntry = None,
    scale: PerEntry = None,
    effort: int = EFFORT,
    device: Device = None,
) -> InputChange:
    """Search, for each input, for the shortest change after which the model reads given concepts.

    For instance, `concepts="change", prediction="keep"` alters the explanation but not the class,
    and `concepts="keep", prediction="change"` alters the class behind an unchanged explanation.

    Args:
        concepts: The values that the model should read, in any form that edits have. Or "keep",
            for every concept to keep its likeliest value; or "change", for at least one to get
            another.
        prediction: Whether the class must "keep" or "change", or may be "any".
        tolerance: How near each probability must come to the value given. By default that value
            need only become the likeliest.
        norm, bounds, mask, levels, scale, effort, device: As for `smallest_input_change`.
    """
    if not isinstance(model, LeverModel) or not model.reads_concepts:
        raise LeverError("This needs a model that reads concepts, as `train` and `attach` give.")
    if prediction not in ("any", "keep", "change"):
        raise unknown_name("prediction", prediction, ("any", "keep", "change"))
    if tolerance is not None and not 0 < tolerance < 1:
        raise LeverError(f"{argument('tolerance')} must be between 0 and 1, not {tolerance}.")
    with ready_for_attack(model, device=device) as model:
        threat = Threat.of(model, x, norm, bounds, mask, levels, scale)
        batches = threat.x.split(threat.batch_rows)
        before = [model.predict(batch) for batch in batches]
        readings = torch.cat([predicted.concepts for predicted in before])
        classes = torch.cat([predicted.logits.argmax(1) for predicted in before])
        concept_goal = _concept_goal(model, concepts, readings, tolerance)

        def goal(inputs: Tensor, rows: Tensor) -> Tensor:
            state = model.encode(inputs)
            on_concepts = concept_goal(state, rows)
            if prediction == "any":
                return on_concepts
            if prediction == "keep":
                on_class = targeted_margin(model.decide(state), classes[rows])
            else:  # the rival classes become the candidates
                on_concepts = on_concepts.amax(1, True)
                on_class = untargeted_margins(model.decide(state), classes[rows])
            return all_of(torch.stack(torch.broadcast_tensors(on_concepts, on_class), dim=2))

        with torch.no_grad():
            all_rows = torch.arange(len(threat.x), device=threat.like.device)
            pairs = zip(batches, all_rows.split(threat.batch_rows), strict=True)
            already = torch.cat([goal(batch, rows).amax(1) > 0 for batch, rows in pairs])
        return attack(goal, threat, already, effort)


def _concept_goal(
    model: LeverModel, request: Edits | str, readings: Tensor, tolerance: float | None
) -> ConceptGoal:
    concepts = model.concept_set
    if not isinstance(request, str):
        values = as_edit_tensor(request, concepts, len(readings)).detach().to(readings)
        values = concepts.complete(values, readings)
    elif request in ("keep", "change"):
        values = readings
    else:
        raise unknown_name("aim for the concepts", request, ("keep", "change"))
    change_any = isinstance(request, str) and request == "change"
    if change_any and tolerance is not None:
        raise LeverError(
            f"{argument('tolerance')} says how near to come to given values, so it cannot be used "
            f"with {argument('concepts', 'change')}."
        )
    wanted, applies = concepts.to_value_probabilities(values), concepts.known(values)
    _, answers = concepts.best_answers(wanted.nan_to_num())

    def goal(state: State, rows: Tensor) -> Tensor:
        logs = _log_answers(concepts, model.concept_logits(state))
        if tolerance is not None:
            read = concepts.to_value_probabilities(model.read(state))
            return all_of(_tolerance_margins(logs, read, wanted[rows], tolerance))[:, None]
        # For each concept: the wanted value's log-probability, minus the best other value's.
        others, _ = concepts.best_answers(logs.scatter(1, answers[rows], -torch.inf))
        margins = logs.gather(1, answers[rows]) - others
        if change_any:
            return -margins - rounding_allowance(logs)
        margins = (margins - rounding_allowance(logs)).where(applies[rows], ALWAYS_MET)
        return all_of(margins)[:, None]

    return goal


def _log_answers(concepts: ConceptSet, logits: Tensor) -> Tensor:
    """Each answer's log-probability (N x A), which keeps a gradient where a sigmoid saturates."""
    layout = concepts.layout(logits.device)
    scores = logits[:, layout.answer_column] * ~layout.answer_negated
    scores = scores - concepts.best_answers(scores.detach())[0][:, layout.answer_concept]
    return scores - concepts.sum_answers(scores.exp()).log()[:, layout.answer_concept]


def _tolerance_margins(logs: Tensor, read: Tensor, wanted: Tensor, tolerance: float) -> Tensor:
    """Margins that are positive where each probability is within the tolerance (N x 2A)."""
    low, high = wanted - tolerance, wanted + tolerance
    above = (logs - low.log()).where(low > 0, ALWAYS_MET)
    below = (high.log() - logs).where(high < 1, ALWAYS_MET)
    margins = torch.cat([above, below], dim=1) - rounding_allowance(logs)
    # A model that rounds its concepts may read something other than its logits say.
    missed = ((read - wanted).abs() > tolerance).any(1, keepdim=True)
    return margins.where(~missed, margins.clamp(max=0))
