"""Attacked images as SPECTRA's Figure 2 shows them: before, after, the difference, the classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor, nn

from conceptlever.auditing.attacked import Attacked
from conceptlever.auditing.examples import picture
from conceptlever.errors import LeverError
from conceptlever.measure.input_change import logits_of
from conceptlever.measure.inputs.attack import InputChange, exposed
from conceptlever.solvers.status import Status

EXAMPLES = 3
CLASSES_SHOWN = 4
MOVES_SHOWN = 5
HEAT = "inferno"


def draw_input_change(
    change: InputChange,
    models: nn.Module | Mapping[str, nn.Module],
    rows: Sequence[int] | None = None,
) -> Figure:
    """Draw each row's original, its changed image, a heat map, and each model's probabilities.

    Args:
        models: One model, or several by name. All of them see the same changed image.
        rows: By default the first three that were changed.
    """
    if change.original.ndim != 4 or change.original.shape[1] not in (1, 3):
        raise LeverError(f"Only images can be drawn, not shape {tuple(change.original.shape)}.")
    rows = (
        np.flatnonzero(change.status == Status.SOLVED)[:EXAMPLES].tolist() if rows is None else rows
    )
    if not len(rows):
        raise LeverError("No row was changed, so there is nothing to draw.")
    models = models if isinstance(models, Mapping) else {"model": models}
    with rc_context({"text.parse_math": False, "font.size": 9}):
        size = (2.3 * 3 + 3.2 * len(models), 2.3 * len(rows))
        figure = Figure(figsize=size, layout="constrained")
        grid = figure.subplots(len(rows), 3 + len(models), squeeze=False)
        for row, panels in zip(rows, grid, strict=True):
            pair = torch.stack([change.original[row], change.changed[row]])
            titles = ("original", f"changed by {change.distance[row]:.3g}")
            for axes, image, title in zip(panels, pair.cpu().clamp(0, 1), titles, strict=False):
                axes.imshow(image.expand(3, -1, -1).permute(1, 2, 0).numpy())
                axes.set(title=title, xticks=[], yticks=[])
            figure.colorbar(panels[2].imshow(_heat(pair).numpy(), cmap=HEAT, vmin=0), shrink=0.7)
            panels[2].set(title="|difference|", xticks=[], yticks=[])
            for axes, (name, model) in zip(panels[3:], models.items(), strict=True):
                _draw_probabilities(axes, name, _probabilities(model, pair))
        grid[0, -1].legend(frameon=False, loc="lower right")
    return figure


def gallery(attacked: Attacked) -> list[dict[str, Any]]:
    """The same for the report: rows spread evenly from the easiest to flip to the hardest."""
    attacked = attacked.flipped()
    trial, inputs, order = attacked.trial, attacked.trial.data.inputs, attacked.distance.argsort()
    picks = order[torch.linspace(0, len(order) - 1, min(EXAMPLES, len(order))).round().long()]
    entries = []
    for pick in picks.tolist():
        row, pair = (
            int(trial.rows[pick]),
            torch.stack([attacked.x[pick], attacked.change.changed[pick]]),
        )
        probabilities = _probabilities(trial.model, pair)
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


def _probabilities(model: nn.Module, pair: Tensor) -> list[dict[str, Any]]:
    """The classes that are likeliest before the change or after it."""
    with exposed(model) as model:
        chances = logits_of(model, pair).softmax(1).cpu()
    names = getattr(model, "classes", range(chances.shape[1]))
    likeliest = chances.amax(0).argsort(descending=True)[:CLASSES_SHOWN].tolist()
    return [
        {"class": str(names[k]), "before": float(chances[0, k]), "after": float(chances[1, k])}
        for k in likeliest
    ]


def _draw_probabilities(axes: Axes, title: str, classes: list[dict[str, Any]]) -> None:
    places = np.arange(len(classes))
    for when, shift, colour in (("before", -0.2, "#0072b2"), ("after", 0.2, "#d55e00")):
        axes.barh(places + shift, [c[when] for c in classes], 0.4, color=colour, label=when)
    axes.set_yticks(places, [c["class"] for c in classes])
    axes.set(title=title, xlim=(0, 1), ylim=(len(classes) - 0.5, -0.5))


def _heat(pair: Tensor) -> Tensor:
    return (pair[1] - pair[0]).abs().amax(0).cpu()


def _images(pair: Tensor) -> dict[str, Any]:
    heat = _heat(pair)
    colours = torch.from_numpy(colormaps[HEAT]((heat / heat.max()).numpy())[..., :3])
    return {
        "original": picture(pair[0]),
        "changed": picture(pair[1]),
        "heat": picture(colours.permute(2, 0, 1)),
        "hottest": heat.max(),
    }


def _moves(pair: Tensor, columns: tuple[str, ...]) -> list[dict[str, Any]]:
    largest = (pair[1] - pair[0]).abs().argsort(descending=True)[:MOVES_SHOWN].tolist()
    return [
        {"input": columns[k] if columns else f"input {k}", "from": pair[0, k], "to": pair[1, k]}
        for k in largest
        if pair[0, k] != pair[1, k]
    ]
