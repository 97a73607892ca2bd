"""Charts of what an attacker needs, drawn from a report's entries."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from conceptlever.auditing.render.charts import (
    Entry,
    chart,
    models_with,
    percent,
    plot_estimates,
    styles,
)
from conceptlever.auditing.render.units import attack_unit


@chart
def flipped_by(axes: Axes, models: list[Entry], key: str, label: str, factor: float = 1) -> None:
    """The attack's success rate against its budget. Rows never flipped count as failures."""
    drawn = [(n, factor * np.array(d["values"], float), s) for n, d, s in models_with(models, key)]
    end = max((np.nanmax(values, initial=0) for _, values, _ in drawn), default=0) * 1.03 or 1
    for name, values, style in (entry for entry in drawn if len(entry[1])):
        found = np.sort(values[np.isfinite(values)])
        shares = np.append(np.arange(len(found) + 1), len(found)) / len(values)
        axes.step([0, *found, end], shares, where="post", gid=name, **style)
    axes.set(xlabel=label, ylabel="right predictions flipped", ylim=(0, 1.02), xlim=(0, end))
    axes.xaxis.set_major_locator(MaxNLocator(integer=key == "wrong_answers", nbins=7))
    axes.yaxis.set_major_formatter(percent)


@chart
def accuracy_left(axes: Axes, models: list[Entry], key: str, label: str) -> None:
    steps = "steps-post" if key == "wrong_answers" else "default"
    for name, detail, style in models_with(models, key):
        curve = detail["accuracy"]
        axes.plot(curve["budgets"], curve["values"], gid=name, drawstyle=steps, **style)
    axes.set(xlabel=label, ylabel="accuracy", ylim=(0, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(integer=key == "wrong_answers", nbins=7))
    axes.yaxis.set_major_formatter(percent)


@chart
def robust_accuracy(axes: Axes, models: list[Entry]) -> None:
    unit = attack_unit(models)
    for name, attack, style in models_with(models, "input_attack"):
        budgets = [unit.factor * point["budget"] for point in attack["curve"]]
        plot_estimates(axes, attack["curve"], budgets, name, style)
        axes.axvline(unit.factor * attack["epsilon"], color="#8a949e", linewidth=1)
    axes.set(xlabel=unit.name, ylabel="accuracy", ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(percent)


@chart
def distance_relation(axes: Axes, model: Entry) -> None:
    if rows := model.get("distance_relation"):
        x, y = (np.array(rows[key], dtype=float) for key in ("concept_distance", "input_distance"))
        unit = attack_unit([model])
        axes.scatter(x, unit.factor * y, 10, color="#0072b2", alpha=0.6, lw=0)
        axes.set(xlabel="concept distance", ylabel=unit.name.partition(",")[0])


@chart
def trade_off(axes: Axes, models: list[Entry], key: str, label: str) -> None:
    """Each model's corrected accuracy against its share `key` under an attack, with intervals."""
    for number, (model, style) in enumerate(zip(models, styles(), strict=False), 1):
        x, y = model["figures"][key], model["figures"]["corrected_accuracy"]
        if x["value"] is None or y["value"] is None:
            continue
        axes.plot([x["value"]] * 2, [y["low"], y["high"]], **style)
        axes.plot(
            [x["low"], x["high"]], [y["value"]] * 2, gid=f"{number}: {model['name']}", **style
        )
        ring = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "edgecolor": style["color"]}
        axes.text(x["value"], y["value"], str(number), ha="center", va="center", size=9, bbox=ring)
    axes.set(xlabel=label, ylabel="corrected accuracy", xlim=(-0.04, 1.04))
    axes.margins(y=0.12)
    axes.xaxis.set_major_formatter(percent)
    axes.yaxis.set_major_formatter(percent)
