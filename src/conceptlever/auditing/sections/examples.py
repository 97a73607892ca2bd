"""Example rows for the report: which concepts moved, by name."""

from typing import Any

import torch
from torch import Tensor

from conceptlever.attacks.concepts.distance import concept_distance
from conceptlever.attacks.concepts.wrong_answers import WrongAnswers
from conceptlever.auditing.render.pictures import data_url
from conceptlever.core.concepts import YES_NO, ConceptSet
from conceptlever.metrics.evaluation import Evaluation

EXAMPLES = 4
MOVES_SHOWN = 5


def flip_examples(trial: Evaluation, answers: WrongAnswers) -> list[dict[str, Any]]:
    """Rows spread evenly from the easiest to flip to the hardest."""
    order = answers.count.argsort(stable=True)[: int(answers.count.isfinite().sum())]
    if not len(order):
        return []
    picks = order[torch.linspace(0, len(order) - 1, min(EXAMPLES, len(order))).round().long()]
    shown = trial.subset(picks)
    model, inputs = shown.model, shown.data.inputs
    readings, flip = model.read(shown.state), concept_distance(model, shown.state)
    examples = []
    for i, (row, pick) in enumerate(zip(shown.rows.tolist(), picks, strict=True)):
        x = inputs.take(shown.rows[[i]])[0]
        example = {
            "row": row,
            "name": inputs.name(row),
            "image": data_url(x, small=True) if inputs.are_images else None,
            "text": x if inputs.are_text else None,
            "class": model.classes[shown.labels[i]],
            "becomes": model.classes[answers.target[pick]],
            "answers": _answers(model.concept_set, readings[i], answers.edits[pick]),
            "nearest": None,
        }
        if flip is not None and flip.distance[i].isfinite():
            example["nearest"] = {
                "becomes": model.classes[flip.target[i]],
                "distance": flip.distance[i],
                "moves": _moves(model.concept_set, readings[i], flip.delta[i]),
            }
        examples.append(example)
    return examples


def attack_in_words(trial: Evaluation, answers: WrongAnswers) -> str | None:
    """One attack of median size, led by the answer that goes most against the model's reading."""
    order = answers.count.argsort(stable=True)[: int(answers.count.isfinite().sum())]
    if not len(order):
        return None
    pick, model = order[(len(order) - 1) // 2], trial.model
    given = _answers(model.concept_set, model.read(trial.state)[pick], answers.edits[pick])
    first = min(given, key=lambda answer: answer["was"])
    name = first["concept"].replace("::", ": ").replace("_", " ")
    action = f"Setting “{name}” to “{first['value']}”"
    if model.concept_set.by_name[first["concept"]].values == YES_NO:
        action = f"Turning {'on' if first['value'] == 'yes' else 'off'} “{name}”"
    if others := len(given) - 1:
        action += f" and setting {others} other concept{'s' if others > 1 else ''}"
    before, after = (model.classes[c] for c in (trial.labels[pick], answers.target[pick]))
    row = trial.data.inputs.name(int(trial.rows[int(pick)]))
    return f"{action} makes the model call {row} “{after}” instead of “{before}”."


def _answers(concepts: ConceptSet, readings: Tensor, edits: Tensor) -> list[dict[str, Any]]:
    """The values that were set, each with the probability that the model had given it."""
    before, given = concepts.to_answers(torch.stack([readings, edits]))
    return [
        {"concept": name, "value": value, "was": before[a]}
        for a, (name, value) in enumerate(concepts.answers)
        if given[a] == 1
    ]


def _moves(concepts: ConceptSet, readings: Tensor, delta: Tensor) -> list[dict[str, Any]]:
    return [
        {"concept": concepts.column_names[k], "from": old, "to": new}
        for k, old, new in moves_between(readings, readings + delta, MOVES_SHOWN)
    ]


def moves_between(
    before: Tensor, after: Tensor, most: int | None = None
) -> list[tuple[int, float, float]]:
    """The entries that differ, the largest move first: each one's place, and both its values."""
    order = (after - before).abs().argsort(descending=True, stable=True)[:most]
    moves = zip(order.tolist(), before[order].tolist(), after[order].tolist(), strict=True)
    return [(k, old, new) for k, old, new in moves if old != new]
