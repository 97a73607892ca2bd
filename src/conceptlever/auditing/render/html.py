"""Sets a report's content as one HTML file that needs nothing else."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import colormaps
from matplotlib.colors import to_hex

from conceptlever.auditing.contents import GLOSSARY
from conceptlever.auditing.glossary import shown
from conceptlever.auditing.render import attack_charts as attacker_charts
from conceptlever.auditing.render import intervention_charts as expert_charts
from conceptlever.auditing.render.charts import Entry
from conceptlever.auditing.sections import concept_attacks, interventions
from conceptlever.auditing.sections.input_attacks import section as inputs

HEADLINE = (
    "accuracy",
    "corrected_accuracy",
    "gap_closed",
    "concept_distance_median",
    "flippable_share",
    "wrong_answers_median",
    "input_distance_median",
    "robust_accuracy",
)


def render(content: dict[str, Any]) -> str:
    pages = Environment(
        loader=PackageLoader("conceptlever.auditing.render"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"shown": shown, "concept_rows": _concept_rows, "shaded": _shaded}
    parts = {
        "expert": interventions.TERMS,
        "concepts": concept_attacks.TERMS,
        "inputs": inputs.TERMS,
    }
    pages.globals |= {
        **content,
        "glossary": GLOSSARY,
        "headline": HEADLINE,
        "further": {part: [k for k in keys if k not in HEADLINE] for part, keys in parts.items()},
        "expert_charts": expert_charts,
        "attacker_charts": attacker_charts,
    }
    return pages.get_template("report.html").render()


def _concept_rows(model: Entry) -> list[dict[str, Any]]:
    """Each concept's quality and both its worths, those worth most to either side first."""
    abused = {row["concept"]: row["answers_share"] for row in model.get("concept_worth", [])}
    known = {row["name"]: row for row in model.get("concept_quality", [])}
    rows = [{"name": n, **known.get(n, {}), "abuse": abused.get(n)} for n in known | abused]
    for key in ("worth", "abuse"):
        top = max((row.get(key) or 0 for row in rows), default=0)
        for row in rows:
            row[f"{key}_bar"] = max(0, row.get(key) or 0) / top if top > 0 else 0
    return sorted(rows, key=lambda row: -max(row["worth_bar"], row["abuse_bar"]))


def _shaded(distances: list[list[float | None]]) -> dict[str, Any]:
    """The class matrix's range, and each cell's value, its colour and whether that is dark."""
    known = [d for i, row in enumerate(distances) for j, d in enumerate(row) if d and i != j]
    low, high = min(known, default=0), max(known, default=0)

    def cell(value: float | None) -> tuple[float | None, str, bool]:
        if not value:
            return value, "#ffffff", False
        ease = (high - value) / (high - low) if high > low else 0.5
        return value, to_hex(colormaps["Oranges"](0.05 + 0.95 * ease)), ease > 0.6

    return {"low": low, "high": high, "cells": [[cell(d) for d in row] for row in distances]}
