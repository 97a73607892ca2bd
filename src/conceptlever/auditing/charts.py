"""The report's charts, drawn from its JSON entries. Each is an SVG in a data URL, or None."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import wraps
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

Entry = dict[str, Any]

# Okabe and Ito's colours. Each has its own dashes, so that none is told by colour alone.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
DASHES = ("-", "--", "-.", ":")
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


def styles() -> Iterator[dict[str, Any]]:
    return ({"color": c, "linestyle": d} for c, d in zip(cycle(COLOURS), cycle(DASHES)))


def chart(draw: Callable[..., None]) -> Callable[..., str | None]:
    """Turn a function that draws on axes into one that gives an image, if it drew anything."""

    @wraps(draw)
    def render(*args: Any) -> str | None:
        with rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            figure = Figure(figsize=(5, 3.7), layout="constrained")
            axes = figure.subplots()
            draw(axes, *args)
            if not axes.has_data():
                return None
            # Handles are passed by hand, or a name that starts with "_" would be left out.
            if lines := [line for line in axes.lines if line.get_gid()]:
                names = [str(line.get_gid()) for line in lines]
                figure.legend(lines, names, loc="outside lower center", ncols=2)
                for line in lines:
                    line.set_gid(None)
            file = io.BytesIO()
            figure.savefig(file, format="svg", metadata={"Date": None})
        return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"

    return render


def _having(models: list[Entry], key: str) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """Name, detail and style of each model with that detail. A model has one style throughout."""
    for model, style in zip(models, styles(), strict=False):
        if model.get(key):
            yield model["name"], model[key], style


@chart
def corrections(axes: Axes, models: list[Entry]) -> None:
    for name, curve, style in _having(models, "correction_curve"):
        share, value, low, high = ([p[k] for p in curve] for k in ("share", "value", "low", "high"))
        axes.plot(share, value, gid=name, marker=".", **style)
        axes.fill_between(share, low, high, color=style["color"], alpha=0.12, linewidth=0)
    axes.set(xlabel="concepts corrected", ylabel="accuracy")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


@chart
def flipped_by(axes: Axes, models: list[Entry], key: str, label: str) -> None:
    """The share of attacked rows that fall to each budget. Rows never flipped stay unflipped."""
    drawn = [(n, np.array(d["values"], dtype=float), s) for n, d, s in _having(models, key)]
    end = max((np.nanmax(values, initial=0) for _, values, _ in drawn), default=0) * 1.03 or 1
    for name, values, style in drawn:
        found = np.sort(values[np.isfinite(values)])
        shares = np.append(np.arange(len(found) + 1), len(found)) / len(values)
        axes.step([0, *found, end], shares, where="post", gid=name, **style)
    axes.set(xlabel=label, ylabel="correct predictions flipped", ylim=(0, 1.02), xlim=(0, end))
    axes.xaxis.set_major_locator(MaxNLocator(integer=key == "wrong_answers", nbins=7))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
