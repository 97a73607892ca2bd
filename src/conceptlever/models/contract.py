"""`check_model`: tests that a model keeps the promises on which curves, attacks and audits rely."""

import copy
import json
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from conceptlever.core.errors import LeverError
from conceptlever.data.concept_data import ConceptData
from conceptlever.models.backbones.backbone import Batch
from conceptlever.models.base import LeverModel, require_lever
from conceptlever.models.registry import build_model
from conceptlever.models.state import State
from conceptlever.runtime.copying import copy_of
from conceptlever.runtime.devices import Device, reference_tensor, using_device
from conceptlever.runtime.isolation import isolated, without_cudnn_for_rnns, working_copy

ROWS = 16
# As a share of the largest value. An edit that is solved for ends within a tolerance of its own.
ROUNDING, SOLVER_TOLERANCE = 1e-4, 1e-2


def check_model(
    model: LeverModel, data: ConceptData, *, strict: bool = True, device: Device = None
) -> pd.DataFrame:
    """Run the checks that every model must pass, on a copy of it and a few rows of the data.

    They test the interface, and not how accurate the model is. The result has a row for each
    check, with its `status` ("passed", "failed" or "skipped") and a `reason`.

    Args:
        strict: Raise a `LeverError` that lists the failed checks, if there are any.
    """
    require_lever(model)
    inputs, outcomes = data.aligned_to(model.schema).inputs, {}
    for check in CHECKS:
        with using_device(device), isolated(), torch.no_grad():
            ours, concepts = working_copy(model), model.concept_set
            x = inputs.take(torch.randperm(len(inputs))[:ROWS])
            edits = concepts.rounded(concepts.activate(torch.randn(len(x), concepts.width)))
            outcomes[check.__name__] = _outcome(
                check, _Case(ours, x, edits.to(reference_tensor(ours)))
            )
    table = pd.DataFrame(outcomes.values(), [*outcomes], ["status", "reason"]).rename_axis("check")
    failed = table["reason"][table["status"] == "failed"]
    if strict and len(failed):
        lines = "".join(f"\n- {name}: {reason}" for name, reason in failed.items())
        raise LeverError(
            f"The {model.kind} model fails {len(failed)} of {len(table)} checks:{lines}"
        )
    return table


@dataclass(frozen=True)
class _Case:
    """A model, a few inputs, and an edit that gives each concept of each row a random value."""

    model: LeverModel
    x: Batch
    edits: Tensor

    @property
    def state(self) -> State:
        return self.model.encode(self.x)

    @property
    def some_edits(self) -> Tensor:
        """Every other concept, in a chessboard pattern over the rows."""
        concepts, like = self.model.concept_set, self.edits
        chosen = (torch.arange(len(like))[:, None] + torch.arange(len(concepts))) % 2 == 0
        return concepts.reveal(like, chosen.to(like.device))

    def outputs(self, edits: Tensor | None = None) -> Tensor:
        """Logits and concepts, side by side."""
        state = self.state if edits is None else self.model.edit(self.state, edits)
        return torch.cat([self.model.decide(state), self.model.read(state)], dim=1)


class _BrokenError(Exception):
    """A promise that the model does not keep."""


def _outcome(check: Callable[[_Case], str | None], case: _Case) -> tuple[str, str]:
    try:
        skipped = check(case)
    except _BrokenError as error:
        return "failed", str(error)
    except Exception as error:  # the user's own code, which can fail in any way
        return "failed", f"{type(error).__name__}: {error}"
    return ("skipped", skipped) if skipped else ("passed", "")


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise _BrokenError(otherwise)


def _close(a: Tensor, b: Tensor, tolerance: float = ROUNDING) -> bool:
    return a.shape == b.shape and bool(
        (a - b).abs().max() <= tolerance * b.abs().max().clamp(min=1)
    )


# Each check raises if it fails, and returns a reason if it does not apply.


def shapes(case: _Case) -> None:
    model, n = case.model, len(case.x)
    for state in (case.state, model.edit(case.state, case.some_edits)):
        for key, value in state.items():
            has_rows = isinstance(value, Tensor) and value.shape[:1] == (n,)
            _require(has_rows, f"The state's {key!r} must be a tensor with a row for each input.")
        for step, width in (
            (model.decide, len(model.classes)),
            (model.read, model.concept_set.width),
        ):
            got, name = step(state), step.__name__
            _require(
                got.shape == (n, width), f"`{name}` gives {tuple(got.shape)}, not {(n, width)}."
            )
            _require(got.isfinite().all(), f"`{name}` gives NaN or infinity.")


def decide_gives_logits(case: _Case) -> None:
    outputs = case.model.decide(case.state)
    is_softmax = outputs.min() >= 0 and _close(outputs.sum(1), torch.ones_like(outputs[:, 0]))
    _require(not is_softmax, "`decide` gives probabilities. Take its softmax off.")


def concepts_are_probabilities(case: _Case) -> None:
    for state in (case.state, case.model.edit(case.state, case.some_edits)):
        read = case.model.read(state)
        _require(_close(read, read.clamp(0, 1)), "`read` gives values outside 0 to 1.")
        for concept in (c for c in case.model.concept_set if c.is_group):
            total = read[:, concept.columns].sum(1)
            message = f"The values of {concept.name!r} do not sum to 1. Use `concept_set.activate`."
            _require(_close(total, torch.ones_like(total)), message)


def repeatable_in_eval_mode(case: _Case) -> None:
    same = _close(case.outputs(), case.outputs())
    same = same and _close(case.outputs(case.some_edits), case.outputs(case.some_edits))
    _require(same, "Two calls differ. In eval mode, use the mean or fixed samples.")
    same = _close(case.model(case.x), case.model.decide(case.state))
    _require(same, "`model(x)` differs from `decide(encode(x))`.")


def rows_are_independent(case: _Case) -> None:
    for rows in ([len(case.x) - 1, 0], [len(case.x) // 2]):
        x = case.x[rows] if isinstance(case.x, Tensor) else [case.x[row] for row in rows]
        few, edits = _Case(case.model, x, case.edits[rows]), case.some_edits
        same = _close(few.outputs(), case.outputs()[rows], SOLVER_TOLERANCE)
        same = same and _close(
            few.outputs(edits[rows]), case.outputs(edits)[rows], SOLVER_TOLERANCE
        )
        _require(same, "A row's result depends on the other rows of its batch.")


def unedited_rows_stay(case: _Case) -> None:
    edits = case.edits.clone()
    edits[::2] = torch.nan
    same = _close(case.outputs(edits)[::2], case.outputs()[::2])
    _require(same, "A row whose edits are all NaN has changed. NaN must leave a concept alone.")


def edits_take_effect(case: _Case) -> None:
    model, classes = case.model, len(case.model.classes)
    before, after = case.outputs(), case.outputs(case.edits)
    gaps = [(outputs[:, classes:] - case.edits).abs().mean() for outputs in (before, after)]
    _require(gaps[1] < gaps[0], "`read` does not move towards the values that were set.")
    _require((before[:, :classes] != after[:, :classes]).any(), "`decide` ignores the edits.")
    if model.head_takes_concepts:
        edits, read = case.some_edits, before[:, classes:]
        same = _close(case.outputs(edits)[:, classes:], torch.where(edits.isnan(), read, edits))
        _require(same, "`head_takes_concepts` is True, but an edit does not just overwrite them.")


def nothing_changes_in_place(case: _Case) -> None:
    state, edits = case.state, case.some_edits
    watched = [*state.values(), edits, *case.model.state_dict().values()]
    copies = copy.deepcopy(watched)
    case.model.decide(case.model.edit(state, edits))
    pairs = zip([*state.values(), edits, *case.model.state_dict().values()], copies, strict=True)
    same = all(torch.equal(now.nan_to_num(), then.nan_to_num()) for now, then in pairs)
    _require(same, "An edit changes the old state, the edits or the weights in place.")


def affine_head_gives_the_logits(case: _Case) -> str | None:
    model = case.model
    for state in (case.state, model.edit(case.state, case.some_edits)):
        if (head := model.affine_head(state)) is None:
            return "The model has no affine head."
        same = _close(model.read(state) @ head[0].T + head[1], model.decide(state))
        _require(same, "`read(state) @ weight.T + bias` differs from `decide(state)`.")
    return None


def gradients_reach_the_features(case: _Case) -> None:
    features = case.model.backbone(case.x)
    with torch.enable_grad(), without_cudnn_for_rnns(case.model):
        z = features["z"].clone().requires_grad_()
        logits = case.model.decide(case.model.lift({**features, "z": z}))
        message = "The logits have no gradient, so gradient attacks would overrate the model."
        _require(logits.requires_grad, message)
        (gradient,) = torch.autograd.grad(logits, z, torch.randn_like(logits))
    _require(gradient.isfinite().all(), "The logits' gradient is NaN or infinite.")
    _require(gradient.any(), message)


def works_in_inference_mode(case: _Case) -> None:
    with torch.inference_mode():
        outputs = case.outputs(case.some_edits)
    _require(_close(outputs, case.outputs(case.some_edits)), "Inference mode gives other results.")


def works_in_float64(case: _Case) -> None:
    case.model.double()
    state = case.model.edit(case.state, case.some_edits)
    _require(
        case.model.decide(state).dtype == torch.float64, "The logits do not follow `double()`."
    )


def survives_saving(case: _Case) -> None:
    model, edits = case.model, case.some_edits
    settings = json.loads(json.dumps(model.settings))
    loaded = build_model(model.kind, model.schema, copy_of(model.backbone), settings)
    loaded.to(reference_tensor(model)).eval().load_state_dict(model.state_dict())
    twin = _Case(loaded, case.x, case.edits)
    _require(
        _close(twin.outputs(), case.outputs()) and _close(twin.outputs(edits), case.outputs(edits)),
        "A loaded model would give other results. Pass every argument on to `LeverModel.__init__`, "
        "and keep every tensor as a parameter or a buffer.",
    )


CHECKS = (
    shapes,
    decide_gives_logits,
    concepts_are_probabilities,
    repeatable_in_eval_mode,
    rows_are_independent,
    unedited_rows_stay,
    edits_take_effect,
    nothing_changes_in_place,
    affine_head_gives_the_logits,
    gradients_reach_the_features,
    works_in_inference_mode,
    works_in_float64,
    survives_saving,
)
