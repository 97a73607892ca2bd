"""The nine checks that an audit runs on itself, gathered from what its sections tested."""

from collections.abc import Sequence
from typing import Any

from conceptlever.auditing.results import Finding, Section, Severity

# Each check, with the ids of the findings that make it fail.
CHECKS = (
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
FAILURES: dict[str, tuple[Severity, str]] = {
    "outputs-vary": ("serious", "No figure holds for a random model. Fix it in eval mode."),
    "outputs-are-probabilities": ("serious", "Take the last softmax or sigmoid off the network."),
    "zero-gradient": ("warning", f"Saturated or rounded layers do that. {_TOO_LARGE}"),
    "attack-weak": ("warning", f"The gradients may be masked. {_TOO_LARGE}"),
    "example-unverified": ("serious", "Look for noise, or for layers that mix a batch's rows."),
    "bounds-out-of-order": ("serious", "Trust neither the certificate nor the concept distance."),
    "scale-dependent": ("warning", f"The outputs may be noisy, or near overflow. {_TOO_LARGE}"),
    "rows-set-aside": ("warning", "Read the input distance beside the accuracy under attack."),
    "lever-bypassed": ("warning", "The concepts explain little of the class. Tune the model."),
}


def failures(sections: Sequence[Section]) -> list[Finding]:
    """A finding for each test that a section recorded as failed."""
    return [
        Finding(name, FAILURES[name][0], text, FAILURES[name][1])
        for section in sections
        for name, (passed, text) in section.checks.items()
        if not passed
    ]


def table(sections: Sequence[Section]) -> list[dict[str, Any]]:
    """All nine, each "passed", "failed", or "skipped" where nothing could decide it."""
    tested = {name: result for section in sections for name, result in section.checks.items()}
    found = {finding.id: finding.text for section in sections for finding in section.findings}
    # The sections on concepts report a failure as a finding of their own.
    if any("class_separation" in section.details for section in sections):
        tested["head-collapsed"] = (True, "The head tells all classes apart.")
    if "lever-works" in found:
        tested["lever-dead"] = tested["lever-reversed"] = (True, found["lever-works"])
    tested |= {name: (False, text) for name, text in found.items()}
    rows = []
    for number, (title, names) in enumerate(CHECKS, 1):
        results = {name: tested[name] for name in names if name in tested}
        failed = [name for name, (passed, _) in results.items() if not passed]
        status = "failed" if failed else "passed" if len(results) == len(names) else "skipped"
        text = " ".join(dict.fromkeys(text for _, text in results.values()))
        rows.append(
            {"number": number, "title": title, "status": status, "text": text, "findings": failed}
        )
    return rows
