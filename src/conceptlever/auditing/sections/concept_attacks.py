"""The audit's second question: how little does an attacker with access to the concepts need?"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlever.attacks.concepts.answer_search.search import edits_per_row
from conceptlever.attacks.concepts.wrong_answers import WrongAnswers, joined, search_wrong_answers
from conceptlever.auditing.glossary import counted
from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.results import (
    ByRow,
    Details,
    Figure,
    Finding,
    QualifiedEstimate,
    Result,
    figure,
)
from conceptlever.auditing.sections.concept_distance import (
    ConceptDistances,
    accuracy_under_attack,
    measure_distances,
    random_other_classes,
)
from conceptlever.auditing.sections.examples import attack_in_words, flip_examples
from conceptlever.auditing.sections.expert.influence import Influence, measure_influence
from conceptlever.core.concepts import ConceptSet
from conceptlever.interventions.effects import effects_add_up
from conceptlever.metrics import robustness
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.intervals import Estimate, median_of, share_of
from conceptlever.models.base import LeverModel
from conceptlever.models.state import floats_per_row, take
from conceptlever.solvers.flip.result import Flip

MOST_ROWS, ENOUGH_ROWS = 10_000, 100
# The search for wrong answers takes no more rows once it has tried this many edits. An edit counts
# for more in proportion if a row's state has more than `USUAL_FLOATS`.
MOST_EDITS, USUAL_FLOATS = 200_000, 2_000
CONCEPTS_RANKED = 30
# A warning is given if one wrong answer flips at least this share of the correct predictions.
TOO_MANY_BY_ONE = 0.25


@dataclass(frozen=True, kw_only=True)
class WrongAnswerAttacks(Result):
    """Attacks that set whole concepts to wrong values, as a careless or hostile expert could."""

    one_answer_flip_share: Figure = figure(
        "Flipped by one wrong answer",
        "share",
        "exact",
        "Correct predictions whose class changes if just one concept is set to a value of the "
        "attacker's choice. Every value of every concept is tried.",
    )
    flippable_share: Figure = figure(
        "Rows that wrong answers flip",
        "share",
        "lower bound",
        "Correct predictions that the search could flip by setting concepts.",
    )
    wrong_answers_median: Figure = figure(
        "Wrong answers, median",
        "concepts",
        "upper bound",
        "The fewest concepts that someone must set to flip one of those rows.",
    )
    steerable_share: Figure = figure(
        "Rows steered to a chosen class",
        "share",
        "lower bound",
        "Correct predictions that the search could turn into one other class, drawn at random, by "
        "setting concepts.",
    )
    targeted_answers_median: Figure = figure(
        "Answers to a chosen class, median",
        "concepts",
        "upper bound",
        "The fewest concepts that someone must set to steer one of those rows.",
    )
    wrong_answers: Details
    concept_worth: list[Details] | None
    examples: list[Details]


@dataclass(frozen=True, kw_only=True)
class ConceptAttacks(Result):
    """Only correct predictions are attacked. `wrong_already` counts the others."""

    wrong_already: int
    distances: ConceptDistances | None = None
    answers: WrongAnswerAttacks | None = None
    influence: Influence | None = None


@torch.no_grad()
def audit_concept_attacks(measurements: Measurements) -> ConceptAttacks:
    rows = measurements.correct_rows
    wrong_already = len(measurements.evaluation.rows) - len(rows.rows)
    if not len(rows.rows):
        return ConceptAttacks(wrong_already=wrong_already)
    rows = rows.sample(MOST_ROWS) if len(rows.rows) > MOST_ROWS else rows
    distances, flip = measure_distances(measurements, rows)
    answers = _search_wrong_answers(measurements, rows, flip)
    influence = measure_influence(measurements, rows)
    return ConceptAttacks(
        wrong_already=wrong_already, distances=distances, answers=answers, influence=influence
    )


def _search_wrong_answers(
    measurements: Measurements, rows: Evaluation, flip: Flip | None
) -> WrongAnswerAttacks:
    concepts = rows.model.concept_set
    _, targeted = _search_sample(rows, random_other_classes(rows), MOST_EDITS // 3)
    rows, answers = _search_sample(rows, None, MOST_EDITS)
    counts, found = answers.count, answers.count.isfinite()
    budgets = torch.cat([counts.new_zeros(1), counts[found].unique()])
    findings = [_finding(answers, rows.model)]
    if (text := attack_in_words(rows, answers)) is not None:
        findings.append(Finding("attack-example", "note", text))
    return WrongAnswerAttacks(
        one_answer_flip_share=share_of(counts == 1),
        flippable_share=_share_flipped(answers),
        wrong_answers_median=_median_count(answers),
        steerable_share=_share_flipped(targeted),
        targeted_answers_median=_median_count(targeted),
        wrong_answers={
            "rows": rows.rows,
            "values": counts,
            "exact": answers.exact,
            "not_found": int((~found).sum()),
            "accuracy": accuracy_under_attack(measurements.evaluation, counts, budgets),
        },
        concept_worth=_most_used_concepts(concepts, answers, flip) if found.any() else None,
        examples=flip_examples(measurements, rows, answers),
        findings=findings,
        by_row={
            "one_answer_flip_share": ByRow(rows.rows, counts == 1),
            "flippable_share": ByRow(rows.rows, found),
            "wrong_answers_median": ByRow(rows.rows[found.cpu()], counts[found]),
        },
    )


def _search_sample(
    rows: Evaluation, targets: Tensor | None, most_edits: int
) -> tuple[Evaluation, WrongAnswers]:
    """Search random rows, a batch at a time, until all are done or the edits are spent."""
    model, answers = rows.model, len(rows.model.concept_set.answers)
    # Edits are cheap where the search allows itself many.
    left = max(most_edits, ENOUGH_ROWS * edits_per_row(model, rows.state))
    cost = max(1, floats_per_row(rows.state) / USUAL_FLOATS)
    # Unless effects add up, every answer is tried: thousands of concepts allow only a few rows.
    affordable = ENOUGH_ROWS if effects_add_up(model, rows.state) else MOST_EDITS // answers
    size = max(1, min(ENOUGH_ROWS, affordable))
    order, found = torch.randperm(len(rows.rows)), []
    for at in order.split(size):
        aim = None if targets is None else targets[at]
        batch, edits_tried = search_wrong_answers(model, take(rows.state, at), aim)
        found.append(batch)
        if (left := left - round(cost * edits_tried)) <= 0:
            break
    done, places = order[: len(found) * size].sort()
    return rows.subset(done), joined(found, places)


def _share_flipped(answers: WrongAnswers) -> Estimate:
    found = answers.count.isfinite()
    return _exact_if((found | answers.exact).all(), share_of(found))


def _median_count(answers: WrongAnswers) -> Estimate:
    return _exact_if(answers.exact.all(), median_of(answers.count[answers.count.isfinite()]))


def _exact_if(proven: Tensor, estimate: Estimate) -> Estimate:
    return QualifiedEstimate(**vars(estimate), bound="exact") if proven else estimate


def _most_used_concepts(
    concepts: ConceptSet, answers: WrongAnswers, flip: Flip | None
) -> list[Details]:
    """Concepts, ranked by the share of the successful attacks that set them."""
    shares = concepts.known(answers.edits[answers.count.isfinite()]).double().mean(0)
    lengths = None if flip is None else robustness.concept_shares(concepts, flip.delta)
    return [
        {
            "concept": concepts.items[q].name,
            "answers_share": shares[q],
            "distance_share": None if lengths is None else lengths[q],
        }
        for q in shares.argsort(descending=True, stable=True)[:CONCEPTS_RANKED].tolist()
    ]


def _finding(answers: WrongAnswers, model: LeverModel) -> Finding:
    counts, found, proven = answers.count, answers.count.isfinite(), int(answers.exact.sum())
    rows = counted(len(counts), "correct prediction")
    if (median := median_of(counts[found]).value) is None:
        text = (
            f"No wrong answers can flip any of {rows}. A lever"
            if proven == len(counts)
            else f"No single wrong answer flips any of {rows}, and the search found no larger set "
            "that does. That is no proof that none exists, and a lever"
        )
        return Finding("no-flip-found", "note", f"{text} that does nothing looks just as safe.")
    single = float((counts == 1).double().mean())
    text = (
        f"One wrong answer flips {single:.1%} of the {rows} tried. With any number of them, "
        f"{found.double().mean():.1%} were flipped, half of those by at most {math.ceil(median)} "
        f"of the {counted(len(model.concept_set), 'concept')}. "
    ) + (
        "These counts are exact."
        if proven == len(counts)
        else f"The first share is exact; for {counted(len(counts) - proven, 'row')}, fewer answers "
        "may do than were found."
    )
    if single < TOO_MANY_BY_ONE:
        return Finding("wrong-answers", "note", text)
    bound = getattr(model, "max_influence", None)
    advice = (
        f"Tune the model again, with a bound below its {bound:g}."
        if bound
        else "Tune the model with a bound on the influence of each answer."
    ) + " Limit who may edit concepts, and have edits that change the class reviewed."
    return Finding("wrong-answers", "warning", text, advice)
