"""Has a linear head stopped telling some classes apart by their concepts?"""

from dataclasses import dataclass

from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.results import Check, Details, Finding, Result


@dataclass(frozen=True, kw_only=True)
class HeadCollapse(Result):
    class_separation: Details | None = None


def audit_head_collapse(measurements: Measurements) -> HeadCollapse:
    if (separation := measurements.class_separation) is None:
        return HeadCollapse()
    names, pairs = measurements.model.classes, separation.merged.triu().nonzero().tolist()
    predicted = len(measurements.evaluation.logits.argmax(1).unique())
    details = {
        "least": separation.least,
        "median": separation.median,
        "closest": [names[c] for c in separation.closest],
        "merged_pairs": len(pairs),
        "classes_predicted": predicted,
    }
    if not pairs:
        passed = Check("head-collapsed", True, "The head tells all classes apart.")
        return HeadCollapse(class_separation=details, checks=[passed])
    first, second = (names[c] for c in pairs[0])
    more = f", nor {len(pairs) - 1} more of the pairs of classes" if pairs[1:] else ""
    text = (
        "The head, the layer that turns concepts into a class, has collapsed: it hardly tells "
        f"“{first}” from “{second}”{more}. It predicts {predicted} of the {len(names)} classes on "
        "the test rows. A large distance between such classes is not robustness."
    )
    advice = (
        "Train with a weaker stability loss or weight decay, and check that these classes "
        "have training rows and differ in some concept."
    )
    return HeadCollapse(
        class_separation=details,
        findings=[Finding("head-collapsed", "serious", text, advice)],
        checks=[Check("head-collapsed", False, text)],
    )
