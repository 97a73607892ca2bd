"""What all the report's charts share. A chart is an SVG image, with its legend in HTML."""

import base64
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import wraps
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from conceptlever.auditing.glossary import plain_number

# One model's entry in report.json.
Entry = dict[str, Any]

# Okabe and Ito's colour-blind-safe palette. Lines also differ in their dashes or their width.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
DASHES = {"-": "none", "--": "6 3", "-.": "8 2 2 2", ":": "2 3"}
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # text stays text, in the reader's fonts
    "svg.hashsalt": "conceptlever",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Chart:
    """`image` is a data URL. Each line of the legend is a name, colour, dashes and width."""

    image: str
    legend: list[tuple[str, str, str, float]]


def percent(share: float, _position: float) -> str:
    """A tick's label, without the trailing zeros that would push the axis's name off the chart."""
    return f"{plain_number(round(100 * share, 6), 4)}%"


def styles() -> Iterator[dict[str, Any]]:
    looks = [(width, dashes) for width in (1.5, 3) for dashes in DASHES]
    for colour, (width, dashes) in zip(cycle(COLOURS), cycle(looks)):
        yield {"color": colour, "linestyle": dashes, "linewidth": width}


def models_with(models: list[Entry], key: str) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """(name, entry[key], style) of each model that has `key`. A model always gets one style."""
    for model, style in zip(models, styles(), strict=False):
        if model.get(key):
            yield model["name"], model[key], style


def chart(draw: Callable[..., None]) -> Callable[..., Chart | None]:
    """Turn a function that draws on axes into one that gives a chart, if it drew anything.

    A line's `gid` is its name in the legend. Matplotlib would hide a `label` that starts with "_".
    """

    @wraps(draw)
    def render(*args: Any) -> Chart | None:
        with rc_context(STYLE):
            figure = Figure(figsize=(4.4, 3))
            axes = figure.add_axes((0.19, 0.16, 0.77, 0.81))
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_formatter(lambda value, _: plain_number(round(value, 12), 4))
            draw(axes, *args)
            if not axes.has_data():
                return None
            legend = []
            for line in (line for line in axes.lines if line.get_gid()):
                dashes = DASHES[str(line.get_linestyle())]
                look = (to_hex(line.get_color()), dashes, line.get_linewidth())
                legend.append((str(line.get_gid()), *look))
                line.set_gid(None)
            file = io.BytesIO()
            figure.savefig(file, format="svg", metadata={"Date": None}, transparent=True)
        data = base64.b64encode(file.getvalue()).decode()
        return Chart(f"data:image/svg+xml;base64,{data}", legend)

    return render


def plot_estimates(
    axes: Axes, points: list[Entry], x: list[float], name: str, style: dict[str, Any]
) -> None:
    """A line of estimates with the band of their intervals, where they have one."""
    value, low, high = (np.array([p[k] for p in points], float) for k in ("value", "low", "high"))
    axes.plot(x, value, gid=name, **style)
    axes.fill_between(x, low, high, color=style["color"], alpha=0.12, linewidth=0)
