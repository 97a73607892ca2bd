"""A triage plan as a JSON file, in version 1 of its format."""

import hashlib
import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import BaseModel, Field, FiniteFloat, PositiveInt, ValidationError
from torch import Tensor

from conceptlever.core.errors import LeverError
from conceptlever.interventions.triage.calibration import Calibration
from conceptlever.interventions.triage.rule import Rule
from conceptlever.interventions.triage.summary import Summary
from conceptlever.models.base import LeverModel
from conceptlever.runtime.devices import reference_tensor
from conceptlever.runtime.files import refuse_existing, write_text

FORMAT, VERSION = "conceptlever triage plan", 1

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[FiniteFloat, Field(gt=0)]


class _Stored(BaseModel):
    """The keys beside "format" and "version". An infinite cost is stored as null."""

    model: str
    concepts: list[str]
    threshold: Share
    max_questions: PositiveInt
    summary: Summary
    costs: list[Positive | None]
    answered: list[Share]
    scales: tuple[Positive, Positive]
    weights: tuple[FiniteFloat, FiniteFloat]
    bias: list[FiniteFloat]
    rates: list[list[Share]]


def write_plan(
    path: Path, model: LeverModel, rule: Rule, summary: Summary, overwrite: bool
) -> None:
    refuse_existing(path, overwrite)
    content = {
        "format": FORMAT,
        "version": VERSION,
        "model": fingerprint(model),
        "concepts": list(model.concept_set.by_name),
        "threshold": rule.threshold,
        "max_questions": rule.max_questions,
        "summary": asdict(summary),
        "costs": [cost if math.isfinite(cost) else None for cost in rule.costs.tolist()],
        "answered": rule.answered.tolist(),
        "scales": rule.calibration.scales,
        **{key: getattr(rule.calibration, key).tolist() for key in ("weights", "bias", "rates")},
    }
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n", overwrite)


def read_plan(path: Path, model: LeverModel) -> tuple[Rule, Summary]:
    stored, concepts = _validated(path), model.concept_set
    if stored.concepts != list(concepts.by_name) or stored.model != fingerprint(model):
        raise LeverError(
            f"{path} was fitted to another model, so its threshold says nothing about this one. "
            "Fit a new plan with `triage`."
        )
    if (
        {len(stored.costs), len(stored.answered)} != {len(concepts)}
        or {len(stored.bias), *map(len, stored.rates)} != {len(concepts.answers)}
        or len(stored.rates) != len(model.classes)
    ):
        raise LeverError(f"{path} is damaged: its lists do not fit the concepts and classes.")
    goals, accuracy = (stored.summary.target, stored.summary.budget), stored.summary.accuracy
    if goals.count(None) != 1 or None in vars(accuracy).values():
        raise LeverError(f"{path} is damaged: its summary lacks the goal or the accuracy.")

    def tensor(values: Any) -> Tensor:
        return reference_tensor(model).new_tensor(values)

    calibration = Calibration(
        stored.scales, *map(tensor, (stored.rates, stored.weights, stored.bias))
    )
    costs = tensor([math.inf if cost is None else cost for cost in stored.costs])
    rule = Rule(calibration, costs, tensor(stored.answered), stored.threshold, stored.max_questions)
    return rule, stored.summary


def _validated(path: Path) -> _Stored:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise LeverError(f"Cannot read the plan {path}: {error.strerror or error}.") from error
    except (ValueError, RecursionError) as error:
        raise LeverError(f"{path} is no triage plan, or is damaged: {error}.") from error
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise LeverError(f"{path} is no triage plan.")
    if content.get("version") != VERSION:
        raise LeverError(
            f"{path} has version {content.get('version')!r} of the format, but this release reads "
            f"version {VERSION}. Upgrade conceptlever, or fit a new plan."
        )
    try:
        return _Stored.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise LeverError(f"{path} is damaged: {place}. {first['msg']}.") from error


def fingerprint(model: LeverModel) -> str:
    """A hash of the model's kind, names and weights, and of a probed model's edit strength.

    It leaves out the weights' names and order, which a release or `torch.compile` may change.
    """
    weights = sorted(
        hashlib.sha256(value.to("cpu", torch.float32).contiguous().numpy().data).hexdigest()
        for value in model.state_dict().values()
        if isinstance(value, Tensor) and value.is_floating_point() and value.numel()
    )
    names = model.kind, model.classes, model.concept_set.answers, model.settings.get("strength")
    return hashlib.sha256(json.dumps([names, weights]).encode()).hexdigest()
