"""Whether the lever works: do true concepts help the model, harm it, or do nothing?"""

from torch import Tensor

from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.results import Check, Finding
from conceptlever.metrics.intervals import gain_in_share


def judge_lever(
    measurements: Measurements, before: Tensor, after: Tensor, known: Tensor
) -> tuple[Finding, list[Check]]:
    """Do interventions help, harm or do nothing? There is no check if the rows cannot tell.

    Args:
        before: Whether each row is right without interventions; `after`, with all of them.
        known: The share of each row's concepts that have a label.
    """
    gain = gain_in_share(before, after)
    errors, mended = int((~before).sum()), int((after & ~before).sum())
    broken = int((before & ~after).sum())
    evidence = (
        f"with all labelled concepts corrected, accuracy on {len(before)} rows goes from "
        f"{before.float().mean():.1%} to {after.float().mean():.1%} ({mended} of {errors} errors "
        f"mended, {broken} new ones)."
    )
    if (gain.low or 0) > 0:
        text = f"The lever works: {evidence}"
        checks = [Check("lever-dead", True, text), Check("lever-reversed", True, text)]
        return Finding("lever-works", "note", text), checks
    if (gain.high or 0) < 0:
        text = f"The lever is dead, and does harm: {evidence}"
        checks = [Check("lever-reversed", False, text)]
        return Finding("lever-reversed", "serious", text, _advice(measurements)), checks
    if errors >= 10 and (share := known[~before].mean()) < 0.5:
        text = f"Too few concepts of the wrong rows ({share:.0%}) have labels to tell: {evidence}"
        return Finding("lever-unproven", "note", text, "Label more concepts of the test rows."), []
    if errors >= 10 and mended - broken <= errors / 10:
        text = f"The lever is dead: {evidence}"
        checks = [Check("lever-dead", False, text)]
        return Finding("lever-dead", "serious", text, _advice(measurements)), checks
    text = f"The test rows are too few to show whether corrections help: {evidence}"
    return Finding("lever-unproven", "note", text, "Audit on more, or harder, test rows."), []


def _advice(measurements: Measurements) -> str:
    if (leakage := measurements.leakage) is not None and leakage.found:
        return (
            "Do not let experts rely on it. The likely cause is leakage: the concept readings tell "
            "the class better than the true concepts do, and a correction removes that. Tune the "
            "model, or train it with hard concepts."
        )
    return "Do not let experts rely on it. Check the concept labels, and tune the model."
