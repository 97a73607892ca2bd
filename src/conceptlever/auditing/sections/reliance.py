"""What the model relies on, and how it does where a spurious concept disagrees with the class."""

from dataclasses import asdict, dataclass

from conceptlever.auditing.glossary import counted
from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.results import (
    Details,
    Figure,
    Finding,
    QualifiedEstimate,
    Result,
    figure,
)
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.intervals import Estimate
from conceptlever.metrics.reliance.flip_shares import leading_flip_shares
from conceptlever.metrics.reliance.groups import (
    FEWEST_ROWS,
    Group,
    group_accuracies,
    worst_group_accuracy,
)
from conceptlever.metrics.reliance.markers import Marker, overruling_markers

# A concept dominates if it clearly flips this share of predictions, and so many times the next's.
DOMINANT_SHARE, DOMINANT_FACTOR = 0.2, 2
# A group is far below the rest by this much, at this significance for all groups together.
FAR_BELOW, SIGNIFICANCE = 0.2, 0.05
# The most concepts, and the most groups, that findings name.
NAMED = 3


@dataclass(frozen=True, kw_only=True)
class Reliance(Result):
    """`reliance` lists the concepts with the largest flip shares; `groups` needs `spurious`."""

    worst_group_accuracy: Figure = figure(
        "Worst group's accuracy",
        "share",
        "exact",
        "The lowest accuracy in any group of one class and one value of a concept that was named "
        "as spurious. n is the size of that group.",
    )
    reliance: list[Details]
    groups: list[Details] | None = None


def audit_reliance(measurements: Measurements) -> Reliance:
    test = measurements.evaluation
    is_tuned = test.model.untuned is not test.model
    shares = leading_flip_shares(Evaluation.of(test.model.untuned, test.data) if is_tuned else test)
    groups = group_accuracies(test, measurements.spurious)
    groups.sort(key=lambda group: group.accuracy.value or 0)
    evidence = _by_flips(shares) | {m.concept: _by_marker(m) for m in overruling_markers(test)}
    findings = [
        Finding("dominant-concept", "warning", text, _advice(name, measurements.spurious))
        for name, text in list(evidence.items())[:NAMED]
    ]
    return Reliance(
        worst_group_accuracy=_worst_group_figure(groups),
        reliance=[{"concept": name, "flip_share": asdict(s)} for name, s in shares.items()],
        groups=[_group_details(g) for g in groups] or None,
        findings=[*findings, *_worst_group_findings(groups), *_small_group_findings(groups)],
    )


def _by_flips(shares: dict[str, Estimate]) -> dict[str, str]:
    if len(shares) < 2:
        return {}
    (name, first), (_, second), *_ = shares.items()
    if (first.low or 0) < max(DOMINANT_SHARE, DOMINANT_FACTOR * (second.high or 0)):
        return {}
    text = (
        f"The concept {name!r} dominates: setting it alone to another value changes "
        f"{first.value:.0%} of {first.n} predictions, and no other changes more than "
        f"{second.value:.0%}."
    )
    return {name: text}


def _by_marker(marker: Marker) -> str:
    return (
        f"The concept {marker.concept!r} dominates the class {marker.label!r}. It is "
        f"{marker.value!r} in {marker.in_class:.0%} of that class's rows, and in "
        f"{marker.elsewhere:.0%} of the others. Of the {marker.disagreeing} test rows that break "
        f"this pattern, it misleads the model on {marker.followed}, where about "
        f"{marker.expected:.1f} such errors were to be expected."
    )


def _advice(name: str, spurious: tuple[str, ...]) -> str:
    remedy = "train on more rows in which concept and class disagree"
    if name in spurious:
        return f"It was named as spurious, so this is a shortcut: {remedy}."
    return (
        "Decide whether it should matter this much. If not, it is a shortcut: audit the model "
        f"with this concept named as spurious to see the harm, and {remedy}."
    )


def _worst_group_figure(groups: list[Group]) -> Figure:
    worst = worst_group_accuracy(groups)
    if worst.value is None or all(group.accuracy.n for group in groups):
        return worst
    doubt = "some groups have no test rows, and may be worse"
    return QualifiedEstimate(**asdict(worst), bound="upper bound", distrusted=doubt)


def _group_details(group: Group) -> Details:
    return {
        "concept": group.concept,
        "value": group.value,
        "class": group.label,
        "accuracy": asdict(group.accuracy),
        "right": group.right,
        "too_small": group.is_too_small,
    }


def _in_words(group: Group) -> str:
    return f"{group.label!r} where {group.concept!r} is {group.value!r}"


def _worst_group_findings(groups: list[Group]) -> list[Finding]:
    filled = [group for group in groups if group.accuracy.n]
    far_below = [
        group
        for group in filled
        if (group.others or 0) - (group.accuracy.value or 0) >= FAR_BELOW
        and group.p * len(filled) < SIGNIFICANCE
    ]
    if not far_below:
        return []
    worst = min(far_below, key=lambda group: group.accuracy.value or 0)
    alike = [g for g in filled if (g.concept, g.label) == (worst.concept, worst.label)]
    rows = sum(group.accuracy.n for group in alike) - worst.accuracy.n
    right = sum(group.right for group in alike) - worst.right
    text = (
        f"The model fails on {_in_words(worst)}: {worst.right} of {worst.accuracy.n} rows are "
        f"right ({worst.accuracy.value:.0%}), against {worst.others:.0%} of all other rows"
        + (f", and {right} of the {rows} other rows of that class." if rows else ".")
    )
    if len(far_below) > 1:
        text += f" In all, {len(far_below)} groups are far below the rest."
    advice = "Do not rely on the model for such cases. Train on more of them, or weight them up."
    return [Finding("worst-group", "serious", text, advice)]


def _small_group_findings(groups: list[Group]) -> list[Finding]:
    small = sorted((group for group in groups if group.is_too_small), key=lambda g: g.accuracy.n)
    if not small:
        return []
    named = "; ".join(f"{_in_words(g)} ({counted(g.accuracy.n, 'row')})" for g in small[:NAMED])
    text = (
        f"In {len(small)} of the {len(groups)} groups of class and spurious concept there are "
        f"fewer than {FEWEST_ROWS} test rows, too few to judge the model good there. "
        f"The smallest: {named}."
    )
    advice = "Add test rows of these groups, with labels for the concept."
    return [Finding("groups-too-small", "warning", text, advice)]
