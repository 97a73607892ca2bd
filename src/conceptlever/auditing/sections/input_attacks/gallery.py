"""The report's attacked inputs: before, after, the difference, the classes."""

from typing import Any

import torch
from torch import Tensor, nn

from conceptlever.attacks.inputs.preparation import ready_for_attack
from conceptlever.attacks.inputs.smallest_change import logits_of
from conceptlever.auditing.render.pictures import coloured, data_url, heat_of
from conceptlever.auditing.sections.examples import MOVES_SHOWN, moves_between
from conceptlever.auditing.sections.input_attacks.attacked import Attacked

EXAMPLES = 3
CLASSES_SHOWN = 4


def gallery(attacked: Attacked) -> list[dict[str, Any]]:
    """Rows spread evenly from the easiest to flip to the hardest."""
    attacked = attacked.flipped()
    trial, inputs, order = attacked.trial, attacked.trial.data.inputs, attacked.distance.argsort()
    picks = order[torch.linspace(0, len(order) - 1, min(EXAMPLES, len(order))).round().long()]
    entries = []
    for pick in picks.tolist():
        row, pair = (
            int(trial.rows[pick]),
            torch.stack([attacked.x[pick], attacked.change.changed[pick]]),
        )
        probabilities = likeliest_classes(trial.model, pair)
        entries.append(
            {
                "row": row,
                "name": inputs.name(row),
                "class": trial.model.classes[trial.labels[pick]],
                "becomes": trial.model.classes[logits_of(trial.model, pair)[1].argmax()],
                "distance": attacked.distance[pick],
                "probabilities": probabilities,
                "images": _images(pair) if inputs.are_images else None,
                "moves": None if inputs.are_images else _moves(pair.flatten(1), inputs.columns),
            }
        )
    return entries


def likeliest_classes(model: nn.Module, pair: Tensor) -> list[dict[str, Any]]:
    """The classes that are likeliest before the change or after it."""
    with ready_for_attack(model) as model:
        chances = logits_of(model, pair).softmax(1).cpu()
    names = getattr(model, "classes", range(chances.shape[1]))
    likeliest = chances.amax(0).argsort(descending=True)[:CLASSES_SHOWN].tolist()
    return [
        {"class": str(names[k]), "before": float(chances[0, k]), "after": float(chances[1, k])}
        for k in likeliest
    ]


def _images(pair: Tensor) -> dict[str, Any]:
    heat = heat_of(*pair)
    images = {"original": pair[0], "changed": pair[1], "heat": coloured(heat)}
    urls = {name: data_url(image, small=True) for name, image in images.items()}
    return {**urls, "hottest": heat.max()}


def _moves(pair: Tensor, columns: tuple[str, ...]) -> list[dict[str, Any]]:
    return [
        {"input": columns[k] if columns else f"input {k}", "from": old, "to": new}
        for k, old, new in moves_between(pair[0], pair[1], MOVES_SHOWN)
    ]
