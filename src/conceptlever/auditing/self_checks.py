"""The audit's nine sanity checks, put together from the `Check`s that its sections return."""

from collections.abc import Sequence

from conceptlever.auditing.results import Check, CheckId, Details, Finding, Severity

_NONE_CORRECT = "None of the attacked rows was classified correctly."
# Each check's title, the faults that make it fail, and the usual reason for skipping it.
CHECKS: tuple[tuple[str, tuple[CheckId, ...], str], ...] = (
    ("Passes agree, and give logits", ("outputs-vary", "outputs-are-probabilities"), ""),
    ("The gradient is not hidden", ("zero-gradient",), _NONE_CORRECT),
    ("The attack beats a blind search, and always succeeds", ("attack-weak",), _NONE_CORRECT),
    ("Every example is verified", ("example-unverified",), "The attack flipped no row."),
    (
        "Certificate ≤ exact distance ≤ attack",
        ("bounds-out-of-order",),
        "It needs a model whose class depends on the concepts alone.",
    ),
    ("Scaling the logits changes no distance", ("scale-dependent",), _NONE_CORRECT),
    ("Rows wrong already or never flipped are counted apart", ("rows-set-aside",), ""),
    ("The head has not collapsed", ("head-collapsed",), "It needs a linear head on the concepts."),
    (
        "True concepts help, and false ones hurt",
        ("lever-dead", "lever-reversed", "lever-bypassed"),
        "The test rows with concept labels are too few, or too easy, to tell.",
    ),
)
# The checks that look at the input attack, and the findings that say why there was none.
ON_THE_INPUT_ATTACK = range(2, 8)
NO_INPUT_ATTACK = ("input-attack-skipped", "input-attack-not-applicable")

_TOO_LARGE = "The true input distance may be far smaller than the one reported."
# The severity and advice of each fault. For the other three, the section writes the finding.
FAILURES: dict[CheckId, tuple[Severity, str]] = {
    "outputs-vary": ("serious", "No figure holds for a random model. Fix it in eval mode."),
    "outputs-are-probabilities": ("serious", "Attach the network again, or make it give logits."),
    "zero-gradient": ("warning", f"Saturated or rounded layers do that. {_TOO_LARGE}"),
    "attack-weak": (
        "warning",
        f"The gradients may be masked, or lead the attack to a local optimum. {_TOO_LARGE}",
    ),
    "example-unverified": ("serious", "Look for noise, or for layers that mix a batch's rows."),
    "bounds-out-of-order": ("serious", "Trust neither the certificate nor the concept distance."),
    "scale-dependent": ("warning", f"The outputs may be noisy, or near overflow. {_TOO_LARGE}"),
    "rows-set-aside": ("warning", "Read the input distance beside the accuracy under attack."),
    "lever-bypassed": ("warning", "The concepts explain little of the class. Tune the model."),
}


def failures(checks: Sequence[Check]) -> list[Finding]:
    """A finding for each failed check that is listed in `FAILURES`."""
    return [
        Finding(check.id, FAILURES[check.id][0], check.evidence, FAILURES[check.id][1])
        for check in checks
        if check.passed is False and check.id in FAILURES
    ]


def table(checks: Sequence[Check], findings: Sequence[Finding]) -> list[Details]:
    """All nine, each "passed", "failed", or "skipped" if a part of it could not be run."""
    by_id, rows = {check.id: check for check in checks}, []
    no_attack = next((f.text for f in findings if f.id in NO_INPUT_ATTACK), None)
    for number, (title, ids, reason) in enumerate(CHECKS, 1):
        reason = no_attack if no_attack and number in ON_THE_INPUT_ATTACK else reason
        parts = [by_id.get(name, Check(name, None, reason)) for name in ids]
        failed = [check.id for check in parts if check.passed is False]
        status = "failed" if failed else "passed" if all(c.passed for c in parts) else "skipped"
        told = (check for check in parts if check.passed is not None or status == "skipped")
        text = " ".join(dict.fromkeys(check.evidence for check in told))
        rows.append(
            {"number": number, "title": title, "status": status, "text": text, "findings": failed}
        )
    return rows
