"""Findings on whether the test rows are new to the model."""

import numpy as np
import torch

from conceptlever.auditing.results import Finding, Severity
from conceptlever.data.concept_data import REVIEWED_NOTE
from conceptlever.data.input_keys import input_keys, repeats_by_chance
from conceptlever.data.splits import DEFAULT_SPLIT_NOTE
from conceptlever.metrics.evaluation import Evaluation

# An overlap is serious from this share of the test rows on, or if it adds this much accuracy.
SERIOUS_SHARE, SERIOUS_GAIN = 0.1, 0.01
# Under this share it is only a note. So is one that arises by chance, unless it adds this much.
SLIGHT_SHARE, SUSPECT_GAIN = 0.02, 0.05


def split_findings(evaluation: Evaluation) -> list[Finding]:
    checks = _overlap, _other_split, _earlier_split, _reviewed
    return [finding for check in checks for finding in check(evaluation)]


def _reviewed(evaluation: Evaluation) -> list[Finding]:
    advice = "For figures to decide on, audit on new cases, of which none were reviewed."
    notes = (note for note in evaluation.data.notes if note.startswith(REVIEWED_NOTE))
    return [Finding("split-reviewed", "warning", note, advice) for note in notes]


def _overlap(evaluation: Evaluation) -> list[Finding]:
    """Test rows whose input is also that of a training or validation row."""
    data, correct = evaluation.data, evaluation.correct.cpu().double()
    keys, rows = input_keys(data.inputs), evaluation.rows.numpy()
    learnt = np.isin(data.split, ["train", "val"])
    learnt[rows] = False
    repeated = torch.from_numpy(np.isin(keys[rows], keys[learnt]))
    if not (count := int(repeated.sum())):
        return []
    first = int(evaluation.rows[repeated][0])
    twin = int(np.flatnonzero(learnt & (keys == keys[first]))[0])
    text = (
        f"{count:,} of the {len(rows):,} test rows have the same input as a training or validation "
        f"row, such as {data.inputs.name(first)} and {data.inputs.name(twin)}."
    )
    gain = 0.0
    if count < len(rows):
        overall, on_new = float(correct.mean()), float(correct[~repeated].mean())
        gain = overall - on_new
        text += f" Accuracy is {on_new:.1%} on the other rows, and {overall:.1%} on all."
    severity: Severity
    if repeats_by_chance(data.inputs):
        severity = "warning" if gain >= SUSPECT_GAIN else "note"
        text += (
            " The inputs take so few values that new cases will repeat them too. The figures hold "
            "for such cases, and not for new combinations of values."
        )
        advice = "If the equal rows are copies of one case, remove them and make the model again."
    else:
        severity = "note" if count < SLIGHT_SHARE * len(rows) else "warning"
        if count >= SERIOUS_SHARE * len(rows) or gain >= SERIOUS_GAIN:
            severity = "serious"
        text += " The model may know those rows by heart, so the figures can flatter it."
        advice = "Keep equal inputs in one split, or remove the copies, and make the model again."
    return [Finding("split-overlap", severity, text, advice)]


def _other_split(evaluation: Evaluation) -> list[Finding]:
    """Test rows other than those that the model recorded when it was made."""
    data, then = evaluation.data, evaluation.model.schema
    now = data.schema
    if then.test_inputs == now.test_inputs or (
        not then.test_inputs and then.split in ("", now.split)
    ):
        return []
    text = "The test rows are not exactly those that were kept from the model."
    advice = "Audit it on the data that it was made from, or on rows that it has never seen."
    if then.split_rule == now.split_rule == "content":
        text += (
            " If this is its own data with rows added, removed or relabelled, the others keep "
            "their split, but a few of its validation rows may have become test rows."
        )
    elif DEFAULT_SPLIT_NOTE in data.notes:
        text += (
            " The data gives no split, so one was drawn. If this is the model's own data, most "
            "test rows were learnt from, and every figure flatters."
        )
    else:
        text += " The figures hold only if it learnt from none of them, which cannot be checked."
        # Data that is all test rows is usually a new sample.
        severity: Severity = "warning" if "train" in data.split else "note"
        return [Finding("split-unverified", severity, text, advice)]
    return [Finding("split-differs", "warning", text, advice)]


def _earlier_split(evaluation: Evaluation) -> list[Finding]:
    data, earlier = evaluation.data, evaluation.data.earlier_split
    if earlier is None or data.split is not earlier.split or data.schema.split == earlier.replaces:
        return []
    text = (
        "The model comes from an earlier release, which split this data differently. It is scored "
        "on its own test rows, which are not those of newer models."
    )
    return [Finding("split-earlier", "note", text)]
