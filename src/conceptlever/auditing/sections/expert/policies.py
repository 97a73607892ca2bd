"""Compares intervention policies, and simulates an expert who is sometimes wrong."""

from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlever.auditing.results import Details, Figure, Finding, Result, figure
from conceptlever.interventions.corrections import concept_count_at_share
from conceptlever.interventions.effects import effects_add_up
from conceptlever.interventions.policies import true_class_after_each
from conceptlever.interventions.simulation import SHARES, InterventionPlan, run_interventions
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.intervals import gain_in_share, share_of

ERROR_RATE = 0.1
# To rank the concepts, a policy tries every possible answer on every row. This limits
# rows x answers x rankings, where a ranking is repeated after each batch of answers.
MOST_EDITS = 150_000
MOST_RANKINGS = 3
ENOUGH_ROWS = 200


@dataclass(frozen=True, kw_only=True)
class Policies(Result):
    fallible_accuracy: Figure = figure(
        "Accuracy with a fallible expert",
        "share",
        "estimate",
        "With every labelled concept set by a simulated expert, who gives a random wrong value "
        f"for {ERROR_RATE:.0%} of them. Other random errors give a slightly different figure.",
    )
    policy_curves: dict[str, list[Details]]


def accuracy_curve(right: Tensor) -> list[Details]:
    """The points of an intervention curve, from whether each row is right at each share (S x N)."""
    return [{"share": s, **vars(share_of(hits))} for s, hits in zip(SHARES, right, strict=True)]


def compare_policies(evaluation: Evaluation, at_random: Tensor) -> tuple[Policies, Tensor]:
    """A curve for each policy, all on the same sample of rows; and each concept's worth.

    The fallible expert's curve is on all rows, as its last point is also a figure.

    A concept's worth is the mean rise of the true class's probability when it alone is set.

    Args:
        at_random: Whether each row is right at each share under the random policy (S x N).
    """
    model, answers = evaluation.model, len(evaluation.model.concept_set.answers)
    # An edit costs more the more concepts there are, so beyond the limit rows must give way. If
    # effects add up, nothing has to be edited.
    affordable = ENOUGH_ROWS if effects_add_up(model, evaluation.state) else MOST_EDITS // answers
    size = max(MOST_EDITS // (2 * answers), min(ENOUGH_ROWS, affordable), 1)
    at = torch.randperm(len(evaluation.rows))[:size].sort().values
    max_policy_calls = min(max(1, MOST_EDITS // (len(at) * answers)), MOST_RANKINGS)
    sample = evaluation.subset(at)
    known = sample.model.concept_set.known(sample.truth)

    curves = {"random": at_random[:, at]}
    for policy in ("uncertainty", "expected-change", "oracle"):
        curves[policy] = _right_after(
            sample, InterventionPlan(policy, max_policy_calls=max_policy_calls)
        )
    erring = InterventionPlan(error_rate=ERROR_RATE)
    curves["fallible"] = evaluation.map_blocks(lambda block: _right_after(block, erring).T).T
    fallible = curves["fallible"][-1]
    policies = Policies(
        fallible_accuracy=share_of(fallible),
        policy_curves={name: accuracy_curve(right) for name, right in curves.items()},
        findings=_order_findings(curves, known) + _fallible_findings(evaluation.correct, fallible),
    )
    after = true_class_after_each(sample.model, sample.state, sample.truth, sample.labels).exp()
    rise = after - sample.logits.softmax(1).gather(1, sample.labels[:, None])
    return policies, rise.where(known, torch.nan).nanmean(0)


def _right_after(rows: Evaluation, plan: InterventionPlan) -> Tensor:
    logits = run_interventions(rows.model, rows.state, rows.truth, rows.labels, plan)
    return logits.argmax(2) == rows.labels


def _fallible_findings(before: Tensor, after: Tensor) -> list[Finding]:
    if (gain_in_share(before, after).high or 0) >= 0:
        return []
    text = (
        f"A simulated expert who is wrong on {ERROR_RATE:.0%} of the answers does harm: accuracy "
        f"on {len(after):,} rows falls from {share_of(before).value:.1%} to "
        f"{share_of(after).value:.1%}."
    )
    advice = "Have experts set only what they are sure of, or tune the model."
    return [Finding("fallible-expert", "warning", text, advice)]


def _order_findings(curves: dict[str, Tensor], known: Tensor) -> list[Finding]:
    """A note if a policy needs fewer questions to match a random half of the concepts."""
    half = curves["random"][SHARES.index(0.5)]
    if (gain_in_share(curves["random"][0], half).low or 0) <= 0:
        return []
    # Count questions, not shares: with few concepts, two shares can round to the same number.
    asked = {share: concept_count_at_share(known, share).sum() for share in SHARES}
    matches = [
        (share, policy)
        for policy in ("expected-change", "uncertainty")
        for share, hits in zip(SHARES, curves[policy], strict=True)
        if asked[share] < asked[0.5] and hits.sum() >= half.sum()
    ]
    if not matches:
        return []
    share, policy = min(matches)
    text = (
        f"Asking by {policy.replace('-', ' ')} may save work: on {len(half)} test rows, "
        f"{share:.0%} of the concepts reached the {half.float().mean():.1%} that a random half "
        "gives. That is the best case on these rows, so expect somewhat less on others."
    )
    return [Finding("order-of-questions", "note", text)]
