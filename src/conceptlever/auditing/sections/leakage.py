"""Do the concept readings carry more than the concepts' names say?"""

from dataclasses import dataclass

from conceptlever.auditing.glossary import plain_number
from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.results import Figure, Finding, QualifiedEstimate, Result, figure
from conceptlever.metrics.leakage.estimate import Leakage

# With a smaller share of concepts labelled, the figure says too little to pass a requirement.
ENOUGH_LABELS = 0.5


@dataclass(frozen=True, kw_only=True)
class LeakageResult(Result):
    leakage: Figure = figure(
        "Leakage",
        "nats",
        "estimate",
        "How much the model's readings of the concepts tell about the class, beyond the true "
        "concepts. 0 is nothing, and 0.69 nats is as much as one more yes/no answer.",
    )


def audit_leakage(measurements: Measurements) -> LeakageResult:
    if (leak := measurements.leakage) is None:
        return LeakageResult()
    doubt = None
    if leak.labelled_share < ENOUGH_LABELS:
        doubt = f"only {leak.labelled_share:.0%} of the concepts have labels, and can show a leak"
    reaches_head = measurements.model.untuned.head_takes_concepts
    return LeakageResult(
        leakage=QualifiedEstimate(leak.nats, leak.low, leak.high, leak.n, distrusted=doubt),
        findings=[_finding(leak, reaches_head)] if leak.found else [],
    )


def _finding(leak: Leakage, reaches_head: bool) -> Finding:
    nats, low, high = (plain_number(value, 2) for value in (leak.nats, leak.low, leak.high))
    text = (
        "The concept readings leak: they tell more about the class than the true concepts do. "
        f"The leakage is {nats} nats ({low} to {high}), where 0.69 is one more yes/no answer. "
    )
    if not reaches_head:
        text += "The class is not computed from these readings, so this is no fault of the model."
        return Finding("leakage", "note", text)
    text += (
        "The head can use that, so the concepts may not explain its decisions, and a correction "
        "can wipe it out. If the concept labels are noisy, leakage is no fault in itself."
    )
    advice = (
        "Add the concepts that are missing, or tune the model, so that corrections add to what it "
        "knows. A head that is trained on the true concepts cannot learn to use a leak."
    )
    return Finding("leakage", "warning", text, advice)
