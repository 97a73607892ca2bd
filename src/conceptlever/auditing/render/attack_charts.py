"""Charts of what an attacker needs, drawn from a report's entries."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from conceptlever.auditing.render.charts import Entry, chart, models_with, plot_estimates, styles


@chart
def flipped_by(axes: Axes, models: list[Entry], key: str, label: str) -> None:
    """The attack's success rate against its budget. Rows never flipped count as failures."""
    drawn = [(n, np.array(d["values"], dtype=float), s) for n, d, s in models_with(models, key)]
    end = max((np.nanmax(values, initial=0) for _, values, _ in drawn), default=0) * 1.03 or 1
    for name, values, style in (entry for entry in drawn if len(entry[1])):
        found = np.sort(values[np.isfinite(values)])
        shares = np.append(np.arange(len(found) + 1), len(found)) / len(values)
        axes.step([0, *found, end], shares, where="post", gid=name, **style)
    axes.set(xlabel=label, ylabel="correct predictions flipped", ylim=(0, 1.02), xlim=(0, end))
    axes.xaxis.set_major_locator(MaxNLocator(integer=key == "wrong_answers", nbins=7))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


@chart
def accuracy_left(axes: Axes, models: list[Entry], key: str, label: str) -> None:
    steps = "steps-post" if key == "wrong_answers" else "default"
    for name, detail, style in models_with(models, key):
        curve = detail["accuracy"]
        axes.plot(curve["budgets"], curve["values"], gid=name, drawstyle=steps, **style)
    axes.set(xlabel=label, ylabel="accuracy", ylim=(0, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(integer=key == "wrong_answers", nbins=7))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


@chart
def robust_accuracy(axes: Axes, models: list[Entry]) -> None:
    for name, attack, style in models_with(models, "input_attack"):
        plot_estimates(axes, attack["curve"], "budget", name, style)
        axes.axvline(attack["epsilon"], color="#8a949e", linewidth=1)
        axes.set(xlabel=f"change of the input allowed ({attack['norm']})")
    axes.set(ylabel="accuracy", ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


@chart
def distance_relation(axes: Axes, model: Entry) -> None:
    if rows := model.get("distance_relation"):
        x, y = (np.array(rows[key], dtype=float) for key in ("concept_distance", "input_distance"))
        axes.scatter(x, y, 10, color="#0072b2", alpha=0.6, lw=0)
        axes.set(xlabel="concept distance", ylabel="input distance")


@chart
def trade_off(axes: Axes, models: list[Entry], key: str, label: str) -> None:
    """Each model's gain from interventions against one figure of robustness, with intervals."""
    for number, (model, style) in enumerate(zip(models, styles(), strict=False), 1):
        gain, need = model["figures"]["correction_gain"], model["figures"][key]
        if gain["value"] is None or need["value"] is None:
            continue
        x, y = need["value"], 100 * gain["value"]
        axes.plot([x, x], [100 * gain["low"], 100 * gain["high"]], **style)
        reach = [x if need[end] is None else need[end] for end in ("low", "high")]
        axes.plot(reach, [y, y], gid=f"{number}: {model['name']}", **style)
        ring = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "edgecolor": style["color"]}
        axes.text(x, y, str(number), ha="center", va="center", fontsize=9, bbox=ring)
    axes.set(xlabel=label, ylabel="gain from corrections, points")
    axes.set_xlim(0, 1.15 * axes.get_xlim()[1])
