"""Turns a folder of finished runs into the SPECTRA study's tables, verdicts and figure."""

import csv
import io
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from conceptlever.core.errors import LeverError
from conceptlever.methods.recipes.spectra import VARIANTS
from conceptlever.runtime.files import write_text
from conceptlever.studies.markdown import markdown
from conceptlever.studies.runs import stored_runs
from conceptlever.studies.spectra.figure import draw_figure
from conceptlever.studies.spectra.operating_point import Point, points, recommend, transition
from conceptlever.studies.spectra.paper import TABLE_1, TABLE_2
from conceptlever.studies.spectra.sweep import read_runs

Table = list[dict[str, Any]]
Curves = dict[str, list[Point]]

# Each table's columns, with their keys in `head_figures`.
ROBUSTNESS = {
    "accuracy": "accuracy",
    "mean 1/ρ": "attackability_mean",
    "1/mean ρ": "inverse_mean_norm",
    "mean ρ": "single_nearest",
    "mean norm, all targets": "single_all_targets",
    "boxed distance": "boxed_median",
    "least class gap": "least_class_gap",
    "accuracy, true concepts": "accuracy_true_concepts",
}
SPARSITY = {
    "mean weight size": "mean_weight",
    "mean activation": "mean_activation",
    "concept MSE": "concept_mse",
}
CAUSES = {
    "largest norm": "single_largest",
    "mean norm": "single_all_targets",
    "median norm": "single_all_targets_median",
    "mean without merged pairs": "single_all_targets_unmerged",
    "mean ρ, true concepts": "single_at_truth_nearest",
    "mean pseudoinverse norm": "pinv_all_targets",
    "merged pairs": "merged_pairs",
    "classes predicted": "classes_predicted",
}
TITLES = {
    "table1": "Table 1: robustness",
    "table2": "Table 2: sparsity",
    "norms": "Norms over all targets, and merged classes",
    "transfer": "Transfer of untargeted attacks from the linear head",
    "attacks": "The attacks compared (length: median ratio to the exact or iterated attack)",
}


def write_results(out: Path, accuracy_budget: float) -> str:
    """Write results.md, figure1.png and a CSV file for each table. Returns results.md's text."""
    if not (runs := read_runs(out / "runs")):
        raise LeverError(f"{out / 'runs'} holds no finished run.")
    used = [v for v in VARIANTS if any(run.variant == v for run in runs)] or VARIANTS[:1]
    curves = {variant: points(runs, variant) for variant in used}
    first = ("paper: accuracy", "paper: attackability", "paper: norm")
    studies: list[dict[str, Any]] = stored_runs(out / "runs", "transfer-*.json", dict)
    tables = {
        "table1": _table(curves, ROBUSTNESS, first, TABLE_1),
        "table2": _table(curves, SPARSITY, ["paper: loss"], {s: [v] for s, v in TABLE_2.items()}),
        "norms": _table(curves, CAUSES, [], {}),
        **{key: _over_seeds([s[key] for s in studies]) for key in ("transfer", "attacks")},
    }
    setup = runs[0].setup
    parts = [
        "# SPECTRA, run again",
        f"Data: `{setup['data']}`, {setup['classes']} classes, inputs of shape "
        f"{tuple(setup['input_shape'])}. Backbone: {setup['backbone']}, "
        f"{'frozen' if setup['frozen'] else 'trained'}; {setup['schedule']['epochs']} epochs. "
        f"Tables give means over seeds on {setup['rows']['test']} test rows. The verdicts use "
        f"{setup['rows']['val']} validation rows. The paper's figures are for 15 CUB species.",
        *(_verdict(variant, curve, accuracy_budget) for variant, curve in curves.items()),
        "![Figure 1](figure1.png)",
    ]
    for name, table in tables.items():
        if table:
            write_text(out / f"{name}.csv", _csv(table))
            parts += [f"## {TITLES[name]}", markdown(_cells(table))]
    draw_figure(curves, out / "figure1.png")
    text = "\n\n".join(parts) + "\n"
    write_text(out / "results.md", text)
    return text


def _table(
    curves: Curves, columns: dict[str, str], titles: Sequence[str], paper: dict[float, Any]
) -> Table:
    return [
        {
            "ρ taken at": variant if point.strength else "(plain)",
            "λ_s": point.strength,
            "seeds": len(point.runs),
            **{title: point.mean(key, "test") for title, key in columns.items()},
            **dict(zip(titles, paper.get(point.strength, [None] * len(titles)), strict=True)),
        }
        for place, (variant, curve) in enumerate(curves.items())
        for point in curve
        if point.strength or not place
    ]


def _over_seeds(tables: list[Table]) -> Table:
    """Average the seeds' tables. Cells that are dicts are estimates; the others name the row."""
    alike = defaultdict(list)
    for row in (row for table in tables for row in table):
        alike[tuple((k, v) for k, v in row.items() if not isinstance(v, dict))].append(row)
    table = []
    for names, rows in alike.items():
        keys = [key for key, value in rows[0].items() if isinstance(value, dict)]
        found = {k: [r[k]["value"] for r in rows if r[k]["value"] is not None] for k in keys}
        means = {k.replace("_", " "): fmean(v) if v else None for k, v in found.items()}
        size = round(fmean(row[keys[0]]["n"] for row in rows))
        table.append({**dict(names), "seeds": len(rows), "rows": size, **means})
    return table


def _verdict(variant: str, curve: list[Point], budget: float) -> str:
    sentences = [f"**With ρ at the {variant} concepts.**"]
    for what, key in (("boxed distance", "boxed_median"), ("mean norm", "single_all_targets")):
        if jump := transition(curve, key):
            cause = ", where classes have merged" if jump.collapsed else ""
            sentences.append(
                f"The {what} jumps {jump.factor:.3g}-fold from λ_s = {jump.below:g} to "
                f"{jump.above:g}{cause}."
            )
        else:
            sentences.append(f"The {what} shows no phase transition.")
    if collapsed := [f"{point.strength:g}" for point in curve if point.collapsed]:
        sentences.append(f"A head collapsed at λ_s = {', '.join(collapsed)}.")
    if not curve[0].strength:
        best = recommend(curve, budget)
        choice = f"λ_s = {best.strength:g}" if best else "none"
        sentences.append(f"Recommended within {100 * budget:g} points of accuracy: {choice}.")
    return " ".join(sentences)


def _csv(table: Table) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(table[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(table)
    return text.getvalue()


def _cells(table: Table) -> list[list[str]]:
    def shown(value: Any) -> str:
        return "–" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)

    return [list(table[0]), *([shown(value) for value in row.values()] for row in table)]
