"""Accuracy against the mean number of questions, drawn from a report's entries."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from conceptlever.auditing.render.charts import Entry, chart, models_with, plot_estimates

TICKS = (0, 0.1, 0.5, 1, 2, 5, 10, 20)


@chart
def triage_curves(axes: Axes, models: list[Entry], key: str) -> None:
    most = 1.0
    for name, curve, style in models_with(models, key):
        questions = [point["questions"] for point in curve]
        # A model that is sure of every row has only the point at 0.
        plot_estimates(axes, curve, questions, name, style | {"marker": "" if curve[1:] else "o"})
        most = max(most, *questions)
    # Most is gained with less than one question, so the axis spreads those out.
    axes.set_xscale("function", functions=(lambda x: np.sqrt(np.maximum(x, 0)), np.square))
    ticks = [tick for tick in TICKS if tick <= most and (tick != 0.1 or most < 5)]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set(xlim=(0, most), xlabel="mean number of questions for each row", ylabel="accuracy")
    axes.yaxis.set_major_formatter(PercentFormatter(1))


@chart
def expert_curves(axes: Axes, models: list[Entry]) -> None:
    for name, expert, style in models_with(models, "expert"):
        curve = expert["correction_curve"]
        plot_estimates(axes, curve, [point["share"] for point in curve], name, style)
    axes.set(xlabel="concepts asked", ylabel="accuracy")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
