"""Renders a report's content as one self-contained HTML file."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import colormaps
from matplotlib.colors import to_hex

from conceptlever.auditing.contents import CHAPTERS, GLOSSARY, glossary_of
from conceptlever.auditing.glossary import format_value
from conceptlever.auditing.render import attack_charts, intervention_charts
from conceptlever.auditing.render.charts import Entry

# The figures in the table at the top, and in a printed report. The others follow by chapter.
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
    templates = Environment(
        loader=PackageLoader("conceptlever.auditing.render"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "format_value": format_value,
        "concept_rows": _concept_rows,
        "matrix_colours": _matrix_colours,
    }
    templates.globals |= {
        **content,
        "glossary": GLOSSARY,
        "headline": HEADLINE,
        "other_figures": {
            chapter: [key for key in glossary_of(sections) if key not in HEADLINE]
            for chapter, sections in CHAPTERS.items()
        },
        "intervention_charts": intervention_charts,
        "attack_charts": attack_charts,
    }
    return templates.get_template("report.html").render()


def _concept_rows(model: Entry) -> list[dict[str, Any]]:
    """The rows of the concept table. Those worth most to the expert or the attacker come first."""
    attacked = {row["concept"]: row["answers_share"] for row in model.get("concept_worth", [])}
    known = {row["name"]: row for row in model.get("concept_quality", [])}
    rows = [
        {"name": n, **known.get(n, {}), "attack_share": attacked.get(n)} for n in known | attacked
    ]
    for key in ("worth", "attack_share"):
        top = max((row.get(key) or 0 for row in rows), default=0)
        for row in rows:
            row[f"{key}_bar"] = max(0, row.get(key) or 0) / top if top > 0 else 0
    return sorted(rows, key=lambda row: -max(row["worth_bar"], row["attack_share_bar"]))


def _matrix_colours(distances: list[list[float | None]]) -> dict[str, Any]:
    """The class matrix's range, and each cell's value, its colour and whether that is dark."""
    known = [d for i, row in enumerate(distances) for j, d in enumerate(row) if d and i != j]
    low, high = min(known, default=0), max(known, default=0)

    def cell(value: float | None) -> tuple[float | None, str, bool]:
        if not value:
            return value, "#ffffff", False
        ease = (high - value) / (high - low) if high > low else 0.5
        return value, to_hex(colormaps["Oranges"](0.05 + 0.95 * ease)), ease > 0.6

    return {"low": low, "high": high, "cells": [[cell(d) for d in row] for row in distances]}
