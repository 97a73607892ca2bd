"""Intervention curves and reliability diagrams, drawn from a report's entries."""

from matplotlib.axes import Axes

from conceptlever.auditing.render.charts import (
    Entry,
    chart,
    models_with,
    percent,
    plot_estimates,
    styles,
)
from conceptlever.auditing.sections.expert.policies import ERROR_RATE

POLICIES = {
    "random": "random",
    "uncertainty": "least sure first",
    "expected-change": "largest expected change first",
    "oracle": "oracle, which knows the truth",
    "fallible": f"random, {ERROR_RATE:.0%} of answers wrong",
}


def _shares(curve: list[Entry]) -> list[float]:
    return [point["share"] for point in curve]


def _percent_axes(axes: Axes, xlabel: str, ylabel: str) -> None:
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.xaxis.set_major_formatter(percent)
    axes.yaxis.set_major_formatter(percent)


@chart
def intervention_curves(axes: Axes, models: list[Entry]) -> None:
    for name, curve, style in models_with(models, "correction_curve"):
        plot_estimates(axes, curve, _shares(curve), name, style)
    _percent_axes(axes, "concepts corrected", "accuracy")


@chart
def policies(axes: Axes, model: Entry) -> None:
    for (policy, curve), style in zip(
        model.get("policy_curves", {}).items(), styles(), strict=False
    ):
        if policy == "random":
            plot_estimates(axes, curve, _shares(curve), POLICIES[policy], style)
        else:
            values = [point["value"] for point in curve]
            axes.plot(_shares(curve), values, gid=POLICIES[policy], **style)
    if axes.has_data() and model["ceiling_accuracy"] is not None:
        axes.axhline(model["ceiling_accuracy"], gid="ceiling", color="black", linewidth=0.8)
    _percent_axes(axes, "concepts corrected", "accuracy")


@chart
def calibration(axes: Axes, model: Entry) -> None:
    names = {"unedited": "class, unedited", "corrected": "class, corrected", "concepts": "concepts"}
    axes.plot([0, 1], [0, 1], color="#b0b6bc", linewidth=1)
    for (key, bins), style in zip(model["calibration"].items(), styles(), strict=False):
        axes.plot(bins["stated"], bins["observed"], gid=names[key], **style)
        sizes = [6 + 90 * (count / sum(bins["count"])) ** 0.5 for count in bins["count"]]
        axes.scatter(bins["stated"], bins["observed"], sizes, color=style["color"], alpha=0.7, lw=0)
    _percent_axes(axes, "stated probability", "came true")
