"""Checks that need no attack: of the outputs, of what false concepts do, and of the data."""

import torch
from torch import Tensor

from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.results import Check, Finding, Result
from conceptlever.auditing.sections.split_checks import split_findings
from conceptlever.core.errors import argument
from conceptlever.data.image_levels import DOUBT
from conceptlever.interventions.corrections import corrected_logits
from conceptlever.metrics.class_order import better_order
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.intervals import share_of
from conceptlever.models.encoding import Encoder

# The rows that go through the model twice, to see whether its outputs vary.
REPEATED_ROWS = 4
# The rows that are given false concepts, and the rows that those concepts are taken from.
MISLED_ROWS, DONOR_ROWS = 100, 5000
# A lever is bypassed if another class's concepts flip clearly fewer than this share of rows.
BYPASSED = 0.1
# The further rows for each class that may confirm another order, and the most classes to list.
CONFIRMING_ROWS, LISTED_CLASSES = 20, 40


@torch.no_grad()
def check_model_and_split(measurements: Measurements) -> Result:
    evaluation = measurements.evaluation
    checks = [_check_repeatable(evaluation), _check_logits(evaluation.logits)]
    checks += _check_false_concepts(measurements)
    findings = split_findings(evaluation) + _white_level_findings(evaluation)
    return Result(findings=findings + _class_order_findings(evaluation), checks=checks)


def _white_level_findings(evaluation: Evaluation) -> list[Finding]:
    """An attack's radius is a share of the range from black to white, so it depends on both."""
    doubts = [note.removeprefix(DOUBT) for note in evaluation.data.notes if note.startswith(DOUBT)]
    advice = "Read the images at the white level of their scanner, and make the model at it too."
    return [Finding("white-level", "warning", DOUBT + "".join(doubts), advice)] if doubts else []


def _class_order_findings(evaluation: Evaluation) -> list[Finding]:
    """If the audited rows suggest another order but are too few, the data's other rows decide."""
    model, data = evaluation.model, evaluation.data
    predicted, labels = evaluation.logits.argmax(1).cpu(), evaluation.labels.cpu()
    order = better_order(predicted.numpy(), labels.numpy(), data.classes)
    if order and not order.significant:
        rows = data.rows("train", "val", "test")
        rows = rows[~torch.isin(rows, evaluation.rows)]
        rows = rows[:: max(1, len(rows) // (CONFIRMING_ROWS * len(data.classes)))]
        blocks = Encoder(model, data.inputs).blocks(rows) if len(rows) else ()
        predicted = torch.cat([predicted, *(model.decide(s).argmax(1).cpu() for _, s in blocks)])
        labels = torch.cat([labels, data.labels[rows]])
        order = better_order(predicted.numpy(), labels.numpy(), data.classes)
    if not (order and order.significant):
        return []
    given = order.as_argument if len(order.classes) <= LISTED_CLASSES else argument("classes")
    advice = (
        f"If it is the network's order, make the model again from data loaded with {given}. "
        "Until then, the figures of this report do not hold for the network."
    )
    return [Finding("class-order", "serious", order.text, advice)]


def _check_repeatable(evaluation: Evaluation) -> Check:
    x = evaluation.data.inputs.take(evaluation.rows[:REPEATED_ROWS])
    first, second = evaluation.model(x), evaluation.model(x)
    gap = float((first - second).abs().max())
    agree = gap <= 1e-4 * float(first.abs().max())
    text = "Two forward passes agree." if agree else f"Two forward passes differ by {gap:.3g}."
    return Check("outputs-vary", agree, text)


def _check_logits(logits: Tensor) -> Check:
    # A network with a single output l has the logits (0, l). An l that never leaves [0, 1] is
    # taken to come from a sigmoid.
    single = logits.shape[1] == 2 and bool((logits[:, 0] == 0).all())
    sums_to_one = bool(((logits.sum(1) - 1).abs() < 1e-3).all())
    squashed = bool(((logits >= 0) & (logits <= 1)).all()) and (single or sums_to_one)
    text = f"The outputs are {'probabilities, not logits' if squashed else 'logits'}."
    return Check("outputs-are-probabilities", not squashed, text)


def _check_false_concepts(measurements: Measurements) -> list[Check]:
    """Give correct rows the concepts of a row of another class. That should flip them.

    There is no check if the rows are too few to tell.
    """
    model, concepts = measurements.model, measurements.model.concept_set
    misled = measurements.correct_rows.sample(MISLED_ROWS)
    donors = measurements.evaluation.sample(DONOR_ROWS)
    values = donors.truth
    if model.reads_concepts:  # where a donor has no label, the model's prediction stands in
        values = values.where(values.isfinite(), concepts.rounded(model.read(donors.state)))
    allowed = (misled.labels[:, None] != donors.labels) & concepts.known(values).any(1)
    if not len(misled.rows) or not allowed.any(1).all():
        return []
    chosen = (torch.rand(allowed.shape).to(allowed.device) + allowed).argmax(1)
    flips = corrected_logits(model, misled.state, values[chosen]).argmax(1) != misled.labels
    share = share_of(flips)
    text = (
        f"The concepts of another class flip {int(flips.sum())} of {share.n} correct predictions."
    )
    if share.high is not None and share.high < BYPASSED:
        return [Check("lever-bypassed", False, f"The lever is bypassed. {text}")]
    return [Check("lever-bypassed", True, text)] if flips.any() else []
