"""Redraws the paper's Figure 1 with its curves beside ours, and adds two panels."""

from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from conceptlever.auditing.render.charts import STYLE, styles
from conceptlever.runtime.files import staged
from conceptlever.studies.spectra.operating_point import Point
from conceptlever.studies.spectra.paper import TABLE_1

# Title, key in `head_figures`, column of the paper's table, and scale.
PANELS = (
    ("Attackability, 1 / mean ρ", "inverse_mean_norm", 1, "linear"),
    ("Mean norm over all targets, no box", "single_all_targets", 2, "log"),
    ("Exact distance inside the box, median", "boxed_median", None, "linear"),
    ("Accuracy", "accuracy", 0, "linear"),
)


def draw_figure(curves: dict[str, list[Point]], path: Path) -> None:
    """Lines are means over seeds, and bands their range. The strengths are evenly spaced."""
    strengths = sorted({point.strength for curve in curves.values() for point in curve})
    with rc_context(STYLE):
        figure = Figure(figsize=(11, 7), layout="constrained")
        for axes, (title, key, column, scale) in zip(
            figure.subplots(2, 2).flat, PANELS, strict=True
        ):
            for (variant, curve), style in zip(curves.items(), styles(), strict=False):
                shown = [point for point in curve if point.values(key, "test")]
                x = [strengths.index(point.strength) for point in shown]
                low, mean, high = (
                    [float(of(point.values(key, "test"))) for point in shown]
                    for of in (np.min, np.mean, np.max)
                )
                axes.plot(x, mean, marker="o", label=f"ρ at the {variant} concepts", **style)
                axes.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)
            if column is not None:
                printed = [TABLE_1[s][column] if s in TABLE_1 else np.nan for s in strengths]
                axes.plot(printed, "s:", color="#555555", label="the paper (15 CUB species)")
            axes.set(title=title, xlabel="λ_s", yscale=scale)
            axes.set_xticks(range(len(strengths)), [f"{s:g}" for s in strengths])
            if scale == "log":  # the usual labels are set as mathematics, which is switched off
                axes.yaxis.set_major_formatter("{x:g}")
                axes.tick_params(axis="y", which="minor", labelleft=False)
        figure.axes[0].legend()
        with staged(path) as new:
            figure.savefig(new, dpi=110)
