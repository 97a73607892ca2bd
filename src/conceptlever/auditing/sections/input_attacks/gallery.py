"""Adversarial examples for the report: original, changed input, difference and predictions."""

import torch
from torch import Tensor, nn

from conceptlever.attacks.inputs.preparation import ready_for_attack
from conceptlever.attacks.inputs.smallest_change import batched_logits
from conceptlever.auditing.render.pictures import coloured, data_url, heat_of
from conceptlever.auditing.results import Details
from conceptlever.auditing.sections.examples import MOVES_SHOWN, evenly_spaced, moves_between
from conceptlever.auditing.sections.input_attacks.attacked import Attacked

EXAMPLES = 3
CLASSES_SHOWN = 4


def gallery(attacked: Attacked) -> list[Details]:
    """A few of the attacked rows, evenly spaced from the easiest to flip to the hardest."""
    attacked = attacked.flipped()
    evaluation, inputs = attacked.evaluation, attacked.evaluation.data.inputs
    entries = []
    for pick in evenly_spaced(attacked.distance.argsort(), EXAMPLES).tolist():
        row = int(evaluation.rows[pick])
        pair = torch.stack([attacked.x[pick], attacked.change.changed[pick]])
        probabilities = likeliest_classes(evaluation.model, pair)
        entries.append(
            {
                "row": row,
                "name": inputs.name(row),
                "class": evaluation.model.classes[evaluation.labels[pick]],
                "becomes": evaluation.model.classes[
                    batched_logits(evaluation.model, pair)[1].argmax()
                ],
                "distance": attacked.distance[pick],
                "probabilities": probabilities,
                "images": _images(pair) if inputs.are_images else None,
                "moves": None if inputs.are_images else _moves(pair.flatten(1), inputs.columns),
            }
        )
    return entries


def likeliest_classes(model: nn.Module, pair: Tensor) -> list[Details]:
    """The likeliest classes for a `pair` of original and changed input, with both probabilities."""
    with ready_for_attack(model) as model:
        chances = batched_logits(model, pair).softmax(1).cpu()
    names = getattr(model, "classes", range(chances.shape[1]))
    likeliest = chances.amax(0).argsort(descending=True)[:CLASSES_SHOWN].tolist()
    return [
        {"class": str(names[k]), "before": float(chances[0, k]), "after": float(chances[1, k])}
        for k in likeliest
    ]


def _images(pair: Tensor) -> Details:
    heat = heat_of(*pair)
    images = {"original": pair[0], "changed": pair[1], "heat": coloured(heat)}
    urls = {name: data_url(image, small=True) for name, image in images.items()}
    return {**urls, "hottest": heat.max()}


def _moves(pair: Tensor, columns: tuple[str, ...]) -> list[Details]:
    return [
        {"input": columns[k] if columns else f"input {k}", "from": old, "to": new}
        for k, old, new in moves_between(pair[0], pair[1], MOVES_SHOWN)
    ]
