"""The audit's nine sanity checks, put together from the `Check`s that its sections return."""

from collections.abc import Sequence

from conceptlever.auditing.results import Check, CheckId, Details, Finding, Severity

# Each check's title, and the faults that make it fail.
CHECKS: tuple[tuple[str, tuple[CheckId, ...]], ...] = (
    ("Passes agree, and give logits", ("outputs-vary", "outputs-are-probabilities")),
    ("No gradient is zero", ("zero-gradient",)),
    ("The attack beats a blind search, and always succeeds", ("attack-weak",)),
    ("Every example is verified", ("example-unverified",)),
    ("Certificate ≤ exact distance ≤ attack", ("bounds-out-of-order",)),
    ("Scaling the logits changes no distance", ("scale-dependent",)),
    ("Rows wrong already or never flipped are counted apart", ("rows-set-aside",)),
    ("The head has not collapsed", ("head-collapsed",)),
    ("True concepts help, and false ones hurt", ("lever-dead", "lever-reversed", "lever-bypassed")),
)

_TOO_LARGE = "The true input distance may be far smaller than the one reported."
# The severity and advice of each fault. For the other three, the section writes the finding.
FAILURES: dict[CheckId, tuple[Severity, str]] = {
    "outputs-vary": ("serious", "No figure holds for a random model. Fix it in eval mode."),
    "outputs-are-probabilities": ("serious", "Attach the network again, or make it give logits."),
    "zero-gradient": ("warning", f"Saturated or rounded layers do that. {_TOO_LARGE}"),
    "attack-weak": ("warning", f"The gradients may be masked. {_TOO_LARGE}"),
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
        if not check.passed and check.id in FAILURES
    ]


def table(checks: Sequence[Check]) -> list[Details]:
    """All nine, each "passed", "failed", or "skipped" if a part of it could not be run."""
    by_id, rows = {check.id: check for check in checks}, []
    for number, (title, ids) in enumerate(CHECKS, 1):
        run = [by_id[name] for name in ids if name in by_id]
        failed = [check.id for check in run if not check.passed]
        status = "failed" if failed else "passed" if len(run) == len(ids) else "skipped"
        text = " ".join(dict.fromkeys(check.evidence for check in run))
        rows.append(
            {"number": number, "title": title, "status": status, "text": text, "findings": failed}
        )
    return rows
