"""Examples of concept attacks for the report, with the concepts and classes by name."""

import torch
from torch import Tensor

from conceptlever.attacks.concepts.wrong_answers import WrongAnswers
from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.render.pictures import data_url
from conceptlever.auditing.results import Details
from conceptlever.core.concepts import YES_NO, ConceptSet
from conceptlever.metrics.evaluation import Evaluation

EXAMPLES = 4
MOVES_SHOWN = 5


def flip_examples(
    measurements: Measurements, rows: Evaluation, answers: WrongAnswers
) -> list[Details]:
    """A few of the attacked rows, evenly spaced from the easiest to flip to the hardest."""
    if not len(order := _easiest_first(answers)):
        return []
    picks = evenly_spaced(order, EXAMPLES)
    shown = rows.subset(picks)
    model, inputs = shown.model, shown.data.inputs
    readings, flip = model.read(shown.state), measurements.concept_distance(shown)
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


def attack_in_words(evaluation: Evaluation, answers: WrongAnswers) -> str | None:
    """A sentence on an attack of median size. It names the answer the model least expected."""
    if not len(order := _easiest_first(answers)):
        return None
    pick, model = order[(len(order) - 1) // 2], evaluation.model
    given = _answers(model.concept_set, model.read(evaluation.state)[pick], answers.edits[pick])
    first = min(given, key=lambda answer: answer["was"])
    name = first["concept"].replace("::", ": ").replace("_", " ")
    action = f"Setting “{name}” to “{first['value']}”"
    if model.concept_set.by_name[first["concept"]].values == YES_NO:
        action = f"Turning {'on' if first['value'] == 'yes' else 'off'} “{name}”"
    if others := len(given) - 1:
        action += f" and setting {others} other concept{'s' if others > 1 else ''}"
    before, after = (model.classes[c] for c in (evaluation.labels[pick], answers.target[pick]))
    row = evaluation.data.inputs.name(int(evaluation.rows[int(pick)]))
    return f"{action} makes the model call {row} “{after}” instead of “{before}”."


def evenly_spaced(items: Tensor, most: int) -> Tensor:
    """At most `most` of the items, from the first to the last."""
    return items[torch.linspace(0, len(items) - 1, min(most, len(items))).round().long()]


def _easiest_first(answers: WrongAnswers) -> Tensor:
    """The positions of the rows that were flipped, by the number of answers that it took."""
    return answers.count.argsort(stable=True)[: int(answers.count.isfinite().sum())]


def _answers(concepts: ConceptSet, readings: Tensor, edits: Tensor) -> list[Details]:
    """The values that were set, each with the probability that the model had given it."""
    before, given = concepts.to_value_probabilities(torch.stack([readings, edits]))
    return [
        {"concept": name, "value": value, "was": before[a]}
        for a, (name, value) in enumerate(concepts.answers)
        if given[a] == 1
    ]


def _moves(concepts: ConceptSet, readings: Tensor, delta: Tensor) -> list[Details]:
    return [
        {"concept": concepts.column_names[k], "from": old, "to": new}
        for k, old, new in moves_between(readings, readings + delta, MOVES_SHOWN)
    ]


def moves_between(
    before: Tensor, after: Tensor, most: int | None = None
) -> list[tuple[int, float, float]]:
    """(index, old value, new value) for each entry that differs, the largest change first."""
    order = (after - before).abs().argsort(descending=True, stable=True)[:most]
    moves = zip(order.tolist(), before[order].tolist(), after[order].tolist(), strict=True)
    return [(k, old, new) for k, old, new in moves if old != new]
