"""What a real expert's answers gain, beside the simulated expert's on the same rows."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from conceptlever.auditing.results import ByRow, Details, Figure, Finding, Result, figure
from conceptlever.auditing.sections.expert.policies import accuracy_curve
from conceptlever.data.concept_data import any_known
from conceptlever.data.tables.expert_table.reading import ExpertTable
from conceptlever.interventions.corrections import corrected_logits
from conceptlever.interventions.curves import with_real_expert
from conceptlever.interventions.experts import answers_for
from conceptlever.interventions.simulation import InterventionPlan, run_interventions
from conceptlever.metrics.concepts import agreement
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.intervals import gain_in_share, mean_of, share_of


@dataclass(frozen=True, kw_only=True)
class RealExpert(Result):
    """All on the test rows that the expert's table covers."""

    expert_accuracy: Figure = figure(
        "Accuracy with the real expert",
        "share",
        "exact",
        "The accuracy on the test rows in the expert's table, with all of its answers set.",
    )
    expert_gain: Figure = figure(
        "Gain from the real expert",
        "points",
        "exact",
        "That accuracy minus the one before corrections, on the same rows.",
    )
    expert_agreement: Figure = figure(
        "Agreement with the labels",
        "share",
        "exact",
        "The share of a row's answers that equal the data's concept labels, on average.",
    )
    expert: Details


@torch.no_grad()
def judge_expert(test: Evaluation, table: ExpertTable) -> RealExpert:
    model, answers = test.model, answers_for(table, test.data, test.rows)
    rows, plan = with_real_expert(test, InterventionPlan(), answers)
    curve = run_interventions(model, rows.state, rows.truth, rows.labels, plan)
    right, truth = curve.argmax(2) == rows.labels, test.truth[answers.covered]
    before, after = rows.correct, right[-1]
    simulated = None
    if any_known(truth).all():
        simulated = share_of(corrected_logits(model, rows.state, truth).argmax(1) == rows.labels)
    agrees = agreement(model.concept_set, answers.values.to(truth), truth)
    by_row = agrees.nanmean(1)
    result = RealExpert(
        expert_accuracy=share_of(after),
        expert_gain=gain_in_share(before, after),
        expert_agreement=mean_of(by_row[~by_row.isnan()], bounds=(0, 1)),
        expert={
            "table": table.name,
            "notes": table.notes,
            "accuracy_before": share_of(before).value,
            "simulated_accuracy": None if simulated is None else simulated.value,
            "correction_curve": accuracy_curve(right),
            "agreement": {
                concept.name: vars(share_of(own[~own.isnan()] > 0))
                for concept, own in zip(model.concept_set, agrees.T.cpu(), strict=True)
            },
        },
        by_row={"expert_accuracy": ByRow(rows.rows, after)},
    )
    return replace(result, findings=[_finding(result.expert, before, after)])


def _finding(expert: Details, before: Tensor, after: Tensor) -> Finding:
    text = (
        f"The answers in {expert['table']} take the accuracy on its {len(after):,} test rows from "
        f"{share_of(before).value:.1%} to {share_of(after).value:.1%}."
    )
    if expert["simulated_accuracy"] is not None:
        text += f" The simulated expert reaches {expert['simulated_accuracy']:.1%} on them."
    if (gain_in_share(before, after).high or 0) >= 0:
        return Finding("real-expert", "note", text)
    advice = "Check how the expert understands the concepts that agree least, or tune the model."
    return Finding("real-expert-harms", "warning", f"The real expert does harm. {text}", advice)
