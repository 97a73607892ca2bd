"""The words with which a report opens: its verdict on all models, and that on each one."""

import math
from typing import Any

from conceptlever.auditing.glossary import counted
from conceptlever.auditing.render.charts import Entry
from conceptlever.auditing.render.opening.choice import (
    Comparisons,
    choose,
    joined,
    quoted,
    serious_findings,
)
from conceptlever.auditing.render.opening.table import CRITERIA, accuracy_before

# What was not tested, by the id of the finding that says so.
UNTESTED = {
    "columns-not-attacked": "changes of columns that are locked, or whose steps are too large",
    "classes-untested": "classes without test rows",
}
# The same by its key in a model's `input_left_out`.
LEFT_OUT = {
    "input distance": "attacks of more than one grey level",
    "repair": "whether corrections undo an attack",
    "smoothing": "guarantees against tampering",
    "certificate": "guarantees against tampering",
}
# The warnings that the first screen gives as figures anyway, and those that it puts first.
IN_THE_TABLE = ("wrong-answers", "input-distance", "one-grey-level")
WEIGHTIEST = ("split-overlap", "split-differs", "dominant-concept", "leakage")
WARNINGS_SHOWN = 2


def report_verdict(content: dict[str, Any]) -> dict[str, Any]:
    """report.json's `verdict`. The baseline is compared with, but is not judged."""
    models = content["models"]
    judged = [model for model in models if not model["baseline"]]
    choice = choose(models, Comparisons(content["comparisons"]))
    described = next(model for model in models if model["name"] == choice.described)
    status = "passed" if content["passed"] else "missed"
    if not any(model["requirements"] for model in judged):
        status = "no requirements"
    untested, doubted = _untested_in_any(judged), _doubted(described)
    heading = _outcome(judged, status)
    heading += f" Not tested: {'; '.join(untested)}." if untested else ""
    if doubted:
        whose = f" for “{choice.described}”" if models[1:] else ""
        heading += f" In doubt{whose}: {'; '.join(doubted)}."
    return {
        "status": status,
        "heading": heading,
        "untested": untested,
        "doubted": doubted,
        **vars(choice),
        "warnings": _main_warnings(described),
        "expert": _on_interventions(described),
        "attacker": _on_attacks(described),
    }


def verdict(entry: Entry) -> list[str]:
    """A model's own `verdict`: on its findings, on corrections, and on attacks."""
    serious = len(serious_findings(entry))
    warnings = sum(finding["severity"] == "warning" for finding in entry["findings"])
    if serious:
        text = f"Not ready to rely on: {counted(serious, 'serious finding')}."
    else:
        text = (
            f"No serious finding, and {counted(warnings, 'warning') if warnings else 'no warning'}."
        )
    if untested := _untested(entry):
        text += f" Not tested: {'; '.join(untested)}."
    return [text, _on_interventions(entry), *_on_attacks(entry)]


def _outcome(judged: list[Entry], status: str) -> str:
    """The heading's first sentence."""

    def who(models: list[Entry]) -> str:
        if not judged[1:]:
            return "the model"
        if len(models) == len(judged):
            return "every model"
        if len(models) == 1:
            return quoted([models[0]["name"]])
        return f"each of {len(models)} of the {len(judged)} models"

    unfit = [model for model in judged if serious_findings(model)]
    if status == "missed":
        missing = [m for m in judged if not all(gate["met"] for gate in m["requirements"])]
        text = f"Missed: {who(missing)} falls short of a requirement"
        others = [model["name"] for model in judged if model not in missing]
        return f"{text}, but {quoted(others)} passed." if others else f"{text}."
    if status == "passed":
        if unfit:
            return f"Passed the requirements, but {who(unfit)} has a serious finding."
        return f"Passed: {who(judged)} meets the requirements, with no serious finding."
    if unfit:
        return f"Not ready to rely on: {who(unfit)} has a serious finding."
    return "No serious finding, but no pass mark was set."


def _untested_in_any(models: list[Entry]) -> list[str]:
    """Each gap once. One that holds for only some of the models names them."""
    names: dict[str, list[str]] = {}
    for model in models:
        for phrase in _untested(model):
            names.setdefault(phrase, []).append(model["name"])
    return [
        phrase if len(some) == len(models) else f"{phrase} (for {quoted(some)})"
        for phrase, some in names.items()
    ]


def _untested(entry: Entry) -> list[str]:
    gaps = []
    if entry["robust_accuracy"] is None and entry["grey_level_accuracy"] is None:
        gaps.append("attacks on the input")
    if entry["corrected_accuracy"] is None:
        gaps.append("corrections by an expert")
    if entry["flippable_share"] is None:
        gaps.append("wrong answers")
    gaps += [LEFT_OUT.get(key, key) for key in entry.get("input_left_out", ())]
    gaps += [UNTESTED[f["id"]] for f in entry["findings"] if f["id"] in UNTESTED]
    return list(dict.fromkeys(gaps))


def _doubted(entry: Entry) -> list[str]:
    """The figures of the first screen that the audit's own checks distrust, with the reason."""
    labels: dict[str, list[str]] = {}
    for criterion in CRITERIA:
        if entry[criterion.key] is None:
            continue
        if reason := entry["figures"][criterion.key]["distrusted"]:
            labels.setdefault(reason, []).append(criterion.label.lower())
    return [
        f"{'every figure' if 'accuracy' in some else joined(some)}, as {reason}"
        for reason, some in labels.items()
    ]


def _main_warnings(entry: Entry) -> list[str]:
    """The first warning of each kind, for a few kinds."""
    texts: dict[str, str] = {}
    for finding in entry["findings"]:
        if finding["severity"] == "warning" and finding["id"] not in IN_THE_TABLE:
            texts.setdefault(finding["id"], finding["text"])
    kinds = sorted(texts, key=lambda kind: kind not in WEIGHTIEST)
    return [texts[kind] for kind in kinds[:WARNINGS_SHOWN]]


def _on_interventions(entry: Entry) -> str:
    text = _on_simulated_expert(entry)
    if expert := entry.get("expert"):
        rows = counted(entry["figures"]["expert_accuracy"]["n"], "row")
        before, after = f"{expert['accuracy_before']:.1%}", f"{entry['expert_accuracy']:.1%}"
        text += f" A real expert's answers take {rows} from {before} to {after}."
    return text


def _on_simulated_expert(entry: Entry) -> str:
    figures = entry["figures"]
    text = f"It is right on {entry['accuracy']:.1%} of the test rows"
    if entry["corrected_accuracy"] is None:
        return f"{text}; corrections could not be tried, as those rows have no concept labels."
    after = f"{entry['corrected_accuracy']:.1%}"
    if (rows := figures["corrected_accuracy"]["n"]) < figures["accuracy"]["n"]:
        before = f"{entry['labelled_accuracy']:.1%}"
        text += (
            f". On the {counted(rows, 'row')} whose true concepts are known, a simulated "
            f"expert's corrections take it from {before} to {after}"
        )
    else:
        text += f", and on {after} once a simulated expert has set its true concepts"
    gain = figures["correction_gain"]
    by_chance = gain["low"] is None or gain["low"] <= 0 <= gain["high"]
    return f"{text}, a difference within chance." if by_chance else f"{text}."


def _on_attacks(entry: Entry) -> list[str]:
    sentences = [_on_wrong_answers(entry), *_on_changed_inputs(entry)]
    return [sentence for sentence in sentences if sentence]


def _on_wrong_answers(entry: Entry) -> str | None:
    if entry["flippable_share"] is None:
        return None
    if entry["wrong_answers_median"] is None:
        if entry["figures"]["flippable_share"]["bound"] == "exact":
            return "No wrong answers can flip the right predictions that were tried."
        return "The search found no wrong answers that flip it, which is no proof."
    text = f"One wrong answer flips {entry['one_answer_flip_share']:.1%} of its right predictions"
    # The median over all rows tried. A row that was never flipped counts as needing the most.
    counts = sorted(count or math.inf for count in entry["wrong_answers"]["values"])
    median = counts[(len(counts) - 1) // 2]
    if median == math.inf:
        return f"{text}, and several were found to flip {entry['flippable_share']:.1%}."
    return f"{text}." if median == 1 else f"{text}, and {median:.0f} wrong answers flip half."


def _on_changed_inputs(entry: Entry) -> list[str]:
    sentences, attack = [], entry["input_attack"]
    if entry["grey_level_accuracy"] is not None:
        change = "Moving each pixel by one grey level (1 of 255 steps from black to white)"
        sentences.append(f"{change} {_fall(entry, 'grey_level_accuracy')}.")
    # If one grey level flips most rows, a distance in fractions of a level would add nothing.
    left = entry["grey_level_accuracy"]
    one_is_enough = left is not None and 2 * left < entry["grey_level"]["clean_accuracy"]
    if attack and not one_is_enough and (size := attack["median_words"]):
        text = f"Half of its right predictions flip with a change of {size}"
        typical = attack["typical_words"]
        sentences.append(f"{text}: typically {typical}." if typical else f"{text}.")
    if attack and entry["grey_level_accuracy"] is None:
        sentences.append(f"A change of {attack['budget_words']} {_fall(entry, 'robust_accuracy')}.")
    if attack and (reason := entry["figures"]["robust_accuracy"]["distrusted"]):
        sentences.append(f"An attacker may need far less, as {reason}.")
    return sentences or ["Attacks on its input were not measured."]


def _fall(entry: Entry, key: str) -> str:
    rows = counted(entry["figures"][key]["n"], "attacked row")
    before, after = f"{accuracy_before(entry, key):.1%}", f"{entry[key]:.1%}"
    if after == before:
        return f"was not found to lower its accuracy of {before} on {rows}"
    return f"takes its accuracy on {rows} from {before} to {after}"
