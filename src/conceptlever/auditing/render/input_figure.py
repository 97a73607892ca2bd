"""`draw_input_change`: adversarial images, laid out like Figure 2 of the SPECTRA paper."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import nn

from conceptlever.attacks.inputs.attack import InputChange
from conceptlever.auditing.glossary import plain_number
from conceptlever.auditing.render.pictures import HEAT, heat_of
from conceptlever.auditing.sections.input_attacks.gallery import EXAMPLES, likeliest_classes
from conceptlever.core.arguments import as_list
from conceptlever.core.errors import LeverError
from conceptlever.core.status import Status
from conceptlever.data.inputs.base import is_image_shape


def draw_input_change(
    change: InputChange,
    models: nn.Module | Mapping[str, nn.Module],
    rows: Sequence[int] | None = None,
) -> Figure:
    """Draw each row's original, its changed image, a heat map, and each model's probabilities.

    Args:
        change: What `smallest_input_change` gave for a batch of images.
        models: One model, or several by name. All of them see the same changed image.
        rows: Positions in that batch. By default the first three that were changed.
    """
    if not is_image_shape(change.original.shape[1:]):
        raise LeverError(f"Only images can be drawn, not shape {tuple(change.original.shape)}.")
    rows = as_list(
        np.flatnonzero(change.status == Status.SOLVED)[:EXAMPLES] if rows is None else rows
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
            titles = ("original", f"changed by {plain_number(float(change.distance[row]))}")
            for axes, image, title in zip(panels, pair.cpu().clamp(0, 1), titles, strict=False):
                axes.imshow(image.expand(3, -1, -1).permute(1, 2, 0).numpy())
                axes.set(title=title, xticks=[], yticks=[])
            heat = panels[2].imshow(heat_of(*pair).numpy(), cmap=HEAT, vmin=0)
            figure.colorbar(heat, shrink=0.7)
            panels[2].set(title="|difference|", xticks=[], yticks=[])
            for axes, (name, model) in zip(panels[3:], models.items(), strict=True):
                _draw_probabilities(axes, name, likeliest_classes(model, pair))
        grid[0, -1].legend(frameon=False, loc="lower right")
    return figure


def _draw_probabilities(axes: Axes, title: str, classes: list[dict[str, Any]]) -> None:
    places = np.arange(len(classes))
    for when, shift, colour in (("before", -0.2, "#0072b2"), ("after", 0.2, "#d55e00")):
        axes.barh(places + shift, [c[when] for c in classes], 0.4, color=colour, label=when)
    axes.set_yticks(places, [c["class"] for c in classes])
    axes.set(title=title, xlim=(0, 1), ylim=(len(classes) - 0.5, -0.5))
