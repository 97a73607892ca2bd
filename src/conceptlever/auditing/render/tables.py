"""Prepares the rows of the page's tables and lists."""

from typing import Any

from conceptlever.auditing.render.charts import Entry


def concept_rows(model: Entry) -> list[dict[str, Any]]:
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


def class_rows(models: list[Entry]) -> list[tuple[str, list[Entry | None]]]:
    """Each class's name, and each model's recall of it. The worst-served class comes first."""
    by_model = [{row["name"]: row for row in model["class_recall"]} for model in models]
    names = dict.fromkeys(name for recalls in by_model for name in recalls)
    rows = [(name, [recalls.get(name) for recalls in by_model]) for name in names]
    return sorted(rows, key=lambda row: min(own["before"]["value"] for own in row[1] if own))


def matrix_cells(distances: list[list[float | None]]) -> dict[str, Any]:
    """The class matrix's range, and each cell's value and ease: 1 for the shortest distance."""
    known = [d for i, row in enumerate(distances) for j, d in enumerate(row) if d and i != j]
    low, high = min(known, default=0), max(known, default=0)

    def ease(value: float | None) -> float:
        if not value:
            return 0
        return 0.05 + 0.95 * (high - value) / (high - low) if high > low else 0.5

    return {"low": low, "high": high, "cells": [[(d, ease(d)) for d in row] for row in distances]}


def shared_galleries(models: list[Entry]) -> list[tuple[Entry, list[str]]]:
    """The first model with each gallery of changed inputs, and the names of all that have it."""
    found: dict[str, tuple[Entry, list[str]]] = {}
    for model in models:
        if gallery := model.get("input_gallery"):
            shown = [{**item, "probabilities": None} for item in gallery]
            found.setdefault(repr(shown), (model, []))[1].append(model["name"])
    return list(found.values())


def shared_findings(models: list[Entry], severity: str) -> list[tuple[Entry, list[str]]]:
    """Each finding of this severity once, with the names of the models that it holds for."""
    found: dict[str, tuple[Entry, list[str]]] = {}
    for model in models:
        for finding in model["findings"]:
            if finding["severity"] == severity:
                found.setdefault(finding["text"], (finding, []))[1].append(model["name"])
    return list(found.values())
