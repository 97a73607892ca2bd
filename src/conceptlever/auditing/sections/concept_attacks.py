"""The audit's second question: how little does an attacker with access to the concepts need?"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlever.attacks.concepts.wrong_answers import WrongAnswers, fewest_wrong_answers
from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.results import Details, Figure, Finding, Result, figure
from conceptlever.auditing.sections.concept_distance import (
    ConceptDistances,
    accuracy_under_attack,
    measure_distances,
    random_other_classes,
)
from conceptlever.auditing.sections.examples import attack_in_words, flip_examples
from conceptlever.core.concepts import ConceptSet
from conceptlever.metrics import robustness
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.intervals import median_of, share_of
from conceptlever.models.state import floats_per_row
from conceptlever.solvers.flip.result import Flip

MOST_ROWS, FEWEST_ROWS = 10_000, 100
# The search for wrong answers tries every possible answer on every row. This limits rows x
# answers. An edit counts for more in proportion if a row's state has more than `USUAL_FLOATS`.
MOST_EDITS, USUAL_FLOATS = 200_000, 2_000
CONCEPTS_RANKED = 30
# A warning is given if one wrong answer flips at least this share of the correct predictions.
TOO_MANY_BY_ONE = 0.25


@dataclass(frozen=True, kw_only=True)
class WrongAnswerAttacks(Result):
    """Attacks that set whole concepts to wrong values, as a careless or hostile expert could."""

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


@torch.no_grad()
def audit_concept_attacks(measurements: Measurements) -> ConceptAttacks:
    rows = measurements.correct_rows
    wrong_already = len(measurements.evaluation.rows) - len(rows.rows)
    if not len(rows.rows):
        return ConceptAttacks(wrong_already=wrong_already)
    rows = rows.sample(MOST_ROWS) if len(rows.rows) > MOST_ROWS else rows
    distances, flip = measure_distances(measurements, rows)
    answers = _search_wrong_answers(measurements, rows, flip)
    return ConceptAttacks(wrong_already=wrong_already, distances=distances, answers=answers)


def _search_wrong_answers(
    measurements: Measurements, rows: Evaluation, flip: Flip | None
) -> WrongAnswerAttacks:
    model, concepts = rows.model, rows.model.concept_set
    cost = max(1, floats_per_row(rows.state) / USUAL_FLOATS)
    most = max(FEWEST_ROWS, int(MOST_EDITS / cost / len(concepts.answers)))
    rows = rows.sample(most)
    answers = fewest_wrong_answers(model, rows.state)
    aimed = rows.sample(most // 3)
    targeted = fewest_wrong_answers(model, aimed.state, random_other_classes(aimed)).count
    counts, found = answers.count, answers.count.isfinite()
    budgets = torch.cat([counts.new_zeros(1), counts[found].unique()])
    findings = [_finding(counts, len(concepts))]
    if (text := attack_in_words(rows, answers)) is not None:
        findings.append(Finding("attack-example", "note", text))
    return WrongAnswerAttacks(
        flippable_share=share_of(found),
        wrong_answers_median=median_of(counts[found]),
        steerable_share=share_of(targeted.isfinite()),
        targeted_answers_median=median_of(targeted[targeted.isfinite()]),
        wrong_answers={
            "rows": rows.rows,
            "values": counts,
            "not_found": int((~found).sum()),
            "accuracy": accuracy_under_attack(measurements.evaluation, counts, budgets),
        },
        concept_worth=_most_used_concepts(concepts, answers, flip) if found.any() else None,
        examples=flip_examples(measurements, rows, answers),
        findings=findings,
    )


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


def _finding(counts: Tensor, concept_count: int) -> Finding:
    found = counts.isfinite()
    if (median := median_of(counts[found]).value) is None:
        text = (
            f"The search found no wrong answers that flip any of {len(found)} correct predictions. "
            "That is no proof that none exist, and a lever that does nothing looks just as safe."
        )
        return Finding("no-flip-found", "note", text)
    single = float((counts == 1).float().mean())
    text = (
        f"Wrong answers flip {found.float().mean():.1%} of the {len(found)} correct predictions "
        f"tried. Half of those take at most {math.ceil(median)} of the {concept_count} concepts; "
        f"a single answer flips {single:.1%} of all."
    )
    if single < TOO_MANY_BY_ONE:
        return Finding("wrong-answers", "note", text)
    advice = "Limit who may edit concepts, and have edits that change the class reviewed."
    return Finding("wrong-answers", "warning", text, advice)
