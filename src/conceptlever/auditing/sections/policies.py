"""The part of the audit that compares orders of asking, and tries a fallible expert."""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from conceptlever.auditing.glossary import Term
from conceptlever.auditing.results import Finding, Section
from conceptlever.interventions.corrections import count_for
from conceptlever.interventions.policies import (
    SHARES,
    InterventionPlan,
    run_interventions,
    true_class_after_each,
)
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.intervals import gain_in_share, share_of

ERROR_RATE = 0.1
# Ranking tries every answer on every row; this caps their product, over all rankings.
ANSWER_TRIALS = 150_000
MOST_RANKINGS = 3

TERMS = {
    "fallible_accuracy": Term(
        "Accuracy with a fallible expert",
        "share",
        "exact",
        f"With every labelled concept set by someone who is wrong on {ERROR_RATE:.0%} of them.",
    ),
}


def points(right: Tensor) -> list[dict[str, Any]]:
    """A curve for the report, from which rows are right after each share (S x N)."""
    return [{"share": s, **asdict(share_of(hits))} for s, hits in zip(SHARES, right, strict=True)]


def add_policies(section: Section, trial: Evaluation, at_random: Tensor) -> Tensor:
    """Add a curve for each policy, all on one sample of rows, and return each concept's worth.

    That is the mean rise of the true class's probability when the concept alone is corrected.

    Args:
        at_random: Which rows are right after each share of random corrections.
    """
    answers = len(trial.model.concept_set.answers)
    at = torch.randperm(len(trial.rows))[: max(200, ANSWER_TRIALS // (2 * answers))].sort().values
    rankings = min(max(1, ANSWER_TRIALS // (len(at) * answers)), MOST_RANKINGS)
    sample = trial.subset(at)
    known = sample.model.concept_set.known(sample.truth)

    def right(rows: Evaluation, plan: InterventionPlan) -> Tensor:
        logits = run_interventions(rows.model, rows.state, rows.truth, rows.labels, plan)
        return logits.argmax(2) == rows.labels

    curves = {"random": at_random[:, at]}
    for policy in ("uncertainty", "expected-change", "oracle"):
        curves[policy] = right(sample, InterventionPlan(policy, rankings=rankings))
    curves["fallible"] = right(sample, InterventionPlan(error_rate=ERROR_RATE))
    section.details["policy_curves"] = {name: points(hits) for name, hits in curves.items()}
    section.findings += _order_findings(curves, known)

    all_asked = InterventionPlan(error_rate=ERROR_RATE, shares=(1.0,))
    fallible = trial.map_blocks(lambda block: right(block, all_asked)[0])
    section.figures["fallible_accuracy"] = share_of(fallible)
    if (gain_in_share(trial.correct, fallible).high or 0) < 0:
        text = (
            f"An expert who is wrong on {ERROR_RATE:.0%} of the answers does harm: accuracy falls "
            f"from {trial.correct.float().mean():.1%} to {fallible.float().mean():.1%}."
        )
        advice = "Have experts set only what they are sure of, or tune the model."
        section.findings.append(Finding("fallible-expert", "warning", text, advice))

    after = true_class_after_each(sample.model, sample.state, sample.truth, sample.labels).exp()
    rise = after - sample.logits.softmax(1).gather(1, sample.labels[:, None])
    return rise.where(known, torch.nan).nanmean(0)


def _order_findings(curves: dict[str, Tensor], known: Tensor) -> list[Finding]:
    half = curves["random"][SHARES.index(0.5)]
    if (gain_in_share(curves["random"][0], half).low or 0) <= 0:
        return []
    # Of few concepts, a smaller share may round to as many questions.
    asked = {share: count_for(known, share).sum() for share in SHARES}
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
