"""The checks that apply whatever the inputs are: 1, the second half of 9, and that of the split."""

import torch

from conceptlever.auditing.results import Finding, Section
from conceptlever.data.splits import DEFAULT_SPLIT_NOTE, split_digest
from conceptlever.interventions.corrections import corrected_logits
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.intervals import share_of

REPEATED_ROWS = 4
MISLED_ROWS, DONOR_ROWS = 100, 5000
# A lever is bypassed if another class's concepts flip clearly fewer than this share of rows.
BYPASSED = 0.1


@torch.no_grad()
def audit_model(trial: Evaluation) -> Section:
    section = Section()
    _check_outputs(section, trial)
    _check_false_concepts(section, trial)
    _check_split(section, trial)
    return section


def _check_split(section: Section, trial: Evaluation) -> None:
    """One row more, or one class mended, deals a split that we drew afresh."""
    data, learnt = trial.data, trial.model.schema.split
    if DEFAULT_SPLIT_NOTE in data.notes and learnt not in ("", split_digest(data.split)):
        text = (
            "The data gives no split, and its test rows are not those that were kept from the "
            "model. If it is the model's own data after a change, most test rows were learnt "
            "from, and every figure flatters."
        )
        advice = "Give the data a split column, or make the model again on the data as it is now."
        section.findings.append(Finding("split-differs", "warning", text, advice))


def _check_outputs(section: Section, trial: Evaluation) -> None:
    x = trial.data.inputs.take(trial.rows[:REPEATED_ROWS])
    first, second = trial.model(x), trial.model(x)
    gap = float((first - second).abs().max())
    agree = gap <= 1e-4 * float(first.abs().max())
    text = "Two forward passes agree." if agree else f"Two forward passes differ by {gap:.3g}."
    section.check("outputs-vary", agree, text)

    logits = trial.logits
    # A single output stands as (0, l), and would be a sigmoid's if it never left 0 to 1.
    single = logits.shape[1] == 2 and bool((logits[:, 0] == 0).all())
    sums_to_one = bool(((logits.sum(1) - 1).abs() < 1e-3).all())
    squashed = bool(((logits >= 0) & (logits <= 1)).all()) and (single or sums_to_one)
    text = f"The outputs are {'probabilities, not logits' if squashed else 'logits'}."
    section.check("outputs-are-probabilities", not squashed, text)


def _check_false_concepts(section: Section, trial: Evaluation) -> None:
    """Sets each correct row's concepts to those of a row of another class."""
    model, concepts = trial.model, trial.model.concept_set
    misled, trial = trial.subset(trial.correct).sample(MISLED_ROWS), trial.sample(DONOR_ROWS)
    shown = trial.truth
    if model.reads_concepts:
        shown = shown.where(shown.isfinite(), concepts.rounded(model.read(trial.state)))
    allowed = (misled.labels[:, None] != trial.labels) & concepts.known(shown).any(1)
    if not len(misled.rows) or not allowed.any(1).all():
        return
    donors = (torch.rand(allowed.shape).to(allowed.device) + allowed).argmax(1)
    flips = corrected_logits(model, misled.state, shown[donors]).argmax(1) != misled.labels
    share = share_of(flips)
    text = (
        f"The concepts of another class flip {int(flips.sum())} of {share.n} correct predictions."
    )
    if share.high is not None and share.high < BYPASSED:
        section.check("lever-bypassed", False, f"The lever is bypassed. {text}")
    elif flips.any():
        section.check("lever-bypassed", True, text)
