"""The trade between gain and resistance, over the bounds that were tried for a bounded model."""

from matplotlib.axes import Axes

from conceptlever.auditing.render.charts import Entry, chart, percent, styles

ACCURACIES = {"corrected_accuracy": "all answered", "half_corrected_accuracy": "half answered"}
ATTACKERS = {
    "one_answer_flip_share": "one wrong answer, given alone",
    "altered_answer_flip_share": "one of an expert's answers altered",
}


@chart
def gain_against_flips(axes: Axes, detail: Entry) -> None:
    """Each point is a bound, with its value beside it. The model's own has a ring."""
    trials = [t for t in detail["validation"] if all(t[key]["n"] for key in ACCURACIES | ATTACKERS)]
    if not trials:
        return
    x = [trial["one_answer_flip_share"]["value"] for trial in trials]
    for (key, name), style in zip(ACCURACIES.items(), styles(), strict=False):
        y = [trial[key]["value"] for trial in trials]
        axes.plot(x, y, gid=name, marker=".", **style)
        for at, trial in enumerate(trials):
            point = x[at], y[at]
            if trial["max_influence"] == detail["max_influence"]:
                axes.scatter(*point, 90, facecolor="none", edgecolor=style["color"])
            if key == "corrected_accuracy":
                # Above and below in turn, so that close neighbours do not read as one number.
                label, offset = f"{trial['max_influence']:g}", (0, 7 if at % 2 else -13)
                axes.annotate(label, point, offset, textcoords="offset points", ha="center", size=8)
    axes.set(xlabel="right predictions that one wrong answer flips", ylabel="corrected accuracy")
    axes.margins(0.06, 0.12)
    axes.xaxis.set_major_formatter(percent)
    axes.yaxis.set_major_formatter(percent)


@chart
def flips_by_bound(axes: Axes, detail: Entry) -> None:
    """The bounds are evenly spaced, as the model's own can lie far from the others."""
    trials = detail["validation"]
    for (key, name), style in zip(ATTACKERS.items(), styles(), strict=False):
        if any(trial[key]["n"] for trial in trials):
            axes.plot([trial[key]["value"] for trial in trials], gid=name, marker=".", **style)
    axes.set_xticks(range(len(trials)), [f"{trial['max_influence']:g}" for trial in trials])
    axes.set(xlabel="bound", ylabel="right predictions flipped", ylim=(0, None))
    axes.yaxis.set_major_formatter(percent)
