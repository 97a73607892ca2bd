"""Adversarial examples for the report: original, changed input, difference and predictions."""

import torch
from torch import Tensor, nn

from conceptlever.attacks.inputs.preparation import ready_for_attack
from conceptlever.attacks.inputs.smallest_change import batched_logits
from conceptlever.attacks.spaces.input_space import InputSpace
from conceptlever.auditing.render.pictures import coloured, data_url, heat_of
from conceptlever.auditing.results import Details
from conceptlever.auditing.sections.examples import MOVES_SHOWN, moves_between
from conceptlever.auditing.sections.input_attacks.attacked import Attacked
from conceptlever.auditing.sections.input_attacks.sizes import (
    column_moves,
    grey_levels_of,
    in_words,
)

EXAMPLES = 3
CLASSES_SHOWN = 4


def gallery(shown: Attacked, examples: Tensor) -> list[Details]:
    """An entry for each row of `shown`, whose changed inputs are the `examples`."""
    evaluation, inputs, space = shown.evaluation, shown.evaluation.data.inputs, shown.space
    entries = []
    for k, row in enumerate(evaluation.rows.tolist()):
        pair = torch.stack([shown.x[k].to(examples), examples[k]])
        distance = float(space.length(pair[1:] - pair[:1]))
        probabilities = likeliest_classes(evaluation.model, pair)
        entries.append(
            {
                "row": row,
                "name": inputs.name(row),
                "class": evaluation.model.classes[evaluation.labels[k]],
                "becomes": evaluation.model.classes[
                    batched_logits(evaluation.model, pair)[1].argmax()
                ],
                "distance": distance,
                "words": in_words(distance, space, inputs),
                "probabilities": probabilities,
                "images": _images(pair) if inputs.are_images else None,
                "moves": None if inputs.are_images else _moves(pair.flatten(1), space),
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
    """The changed image keeps its size, since a thumbnail of it would not fool the model."""
    heat = heat_of(*pair)
    return {
        "original": data_url(pair[0]),
        "changed": data_url(pair[1]),
        "heat": data_url(coloured(heat), small=True),
        "hottest": heat.max(),
        "grey_levels": {key: size[0] for key, size in grey_levels_of(pair[1:] - pair[:1]).items()},
    }


def _moves(pair: Tensor, space: InputSpace) -> list[Details]:
    if space.columns:
        return column_moves(space, pair[0], pair[1])[:MOVES_SHOWN]
    moves = moves_between(pair[0], pair[1], MOVES_SHOWN)
    return [{"input": f"input {k}", "from": old, "to": new} for k, old, new in moves]
