"""The audit's second question: how little does an attacker with access to the concepts need?"""

import math

import torch
from torch import Tensor

from conceptlever.attacks.concepts.distance import concept_distance
from conceptlever.attacks.concepts.wrong_answers import WrongAnswers, fewest_wrong_answers
from conceptlever.auditing.glossary import Term
from conceptlever.auditing.results import Finding, Section
from conceptlever.auditing.sections.examples import attack_in_words, flip_examples
from conceptlever.auditing.sections.weak_points import (
    add_class_matrix,
    add_collapse,
    add_concept_worth,
)
from conceptlever.core.status import Status
from conceptlever.metrics import robustness
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.intervals import mean_of, median_of, share_of
from conceptlever.solvers.flip.result import Flip

# The search for wrong answers tries every answer on every row; this caps their product. A trial
# on a state of more than `USUAL_FLOATS` counts for more.
ANSWER_TRIALS, USUAL_FLOATS = 200_000, 2_000
LEAST_ROWS = 100
# The most rows that get a concept distance. A head that is not linear is attacked row by row.
NONLINEAR_ROWS, LINEAR_ROWS = 200, 10_000
BUDGETS = 21

TERMS = {
    "concept_distance_median": Term(
        "Concept distance, median",
        "L2 over concept probabilities",
        "exact",
        "The smallest change of the concepts, within 0 to 1, that flips a correct prediction, "
        "over the rows that have one. Only for models whose head takes concepts.",
    ),
    "attackability": Term(
        "Attackability, mean",
        "1 / concept distance",
        "exact",
        "The mean of 1 / concept distance over correct predictions; a row that cannot be flipped "
        "counts as 0. The few rows that lie next to a boundary dominate it, so its interval is "
        "rough.",
    ),
    "targeted_distance_median": Term(
        "Distance to a chosen class, median",
        "L2 over concept probabilities",
        "exact",
        "The concept distance when the attacker wants one class, drawn at random, over the rows "
        "where it can be reached.",
    ),
    "flippable_share": Term(
        "Rows that wrong answers flip",
        "share",
        "lower bound",
        "Correct predictions that the search could flip by setting concepts.",
    ),
    "wrong_answers_median": Term(
        "Wrong answers, median",
        "concepts",
        "upper bound",
        "The fewest concepts that someone must set to flip one of those rows.",
    ),
    "steerable_share": Term(
        "Rows steered to a chosen class",
        "share",
        "lower bound",
        "Correct predictions that the search could turn into one other class, drawn at random, "
        "by setting concepts.",
    ),
    "targeted_answers_median": Term(
        "Answers to a chosen class, median",
        "concepts",
        "upper bound",
        "The fewest concepts that someone must set to steer one of those rows.",
    ),
}


@torch.no_grad()
def audit_concept_attacks(trial: Evaluation) -> Section:
    """Attacks the rows that the model gets right; the others need no attacker."""
    section = Section(details={"wrong_already": int((~trial.correct).sum())})
    add_collapse(section, trial)
    accuracy, trial = float(trial.correct.double().mean()), trial.subset(trial.correct)
    if not len(trial.rows):
        return section
    trial = trial.sample(LINEAR_ROWS) if len(trial.rows) > LINEAR_ROWS else trial
    flip = _add_distances(section, trial, accuracy)
    size = max(1, sum(part[0].numel() for part in trial.state.values()) / USUAL_FLOATS)
    most = max(LEAST_ROWS, int(ANSWER_TRIALS / size / len(trial.model.concept_set.answers)))
    trial = trial.sample(most)
    answers = fewest_wrong_answers(trial.model, trial.state)
    _add_wrong_answers(section, trial, answers, accuracy)
    _add_steering(section, trial.sample(most // 3))
    add_concept_worth(section, trial.model.concept_set, flip, answers)
    section.details["examples"] = flip_examples(trial, answers)
    if (text := attack_in_words(trial, answers)) is not None:
        section.findings.append(Finding("attack-example", "note", text))
    return section


def _add_distances(section: Section, trial: Evaluation, accuracy: float) -> Flip | None:
    head = trial.model.affine_head(trial.state)
    trial = trial.sample(NONLINEAR_ROWS) if head is None else trial
    if (flip := concept_distance(trial.model, trial.state)) is None:
        return None
    found, concepts = flip.distance.isfinite(), trial.model.read(trial.state)
    scores, classes = robustness.attackability(flip.distance), len(trial.model.classes)
    median = section.figures["concept_distance_median"] = median_of(flip.distance[found])
    section.figures["attackability"] = mean_of(scores, bounds=(0, math.inf))
    budgets = torch.linspace(0, float(flip.distance.nan_to_num(0, 0).max()), BUDGETS)
    section.details["concept_distance"] = {
        "rows": trial.rows,
        "values": flip.distance,
        "unreachable": int((flip.status == Status.UNREACHABLE).sum()),
        "not_found": int((flip.status == Status.NOT_FOUND).sum()),
        "spread": vars(robustness.spread_of(flip.distance)),
        "relative": vars(robustness.spread_of(flip.distance / concepts.norm(dim=1))),
        "attackability": vars(robustness.spread_of(scores)),
        "attackability_by_class": robustness.class_means(scores, trial.labels, classes),
        "accuracy": _accuracy_left(flip.distance, budgets, accuracy),
    }
    aimed = trial.sample(NONLINEAR_ROWS // 2) if head is None else trial
    if (targeted := concept_distance(aimed.model, aimed.state, _other_classes(aimed))) is not None:
        section.figures["targeted_distance_median"] = median_of(targeted.distance[targeted.reached])
    unproven = any(
        f is not None and (f.status == Status.STEP_LIMIT).any() for f in (flip, targeted)
    )
    if head is None or unproven:
        section.bounds["concept_distance_median"] = "upper bound"
        section.bounds["targeted_distance_median"] = "upper bound"
        section.bounds["attackability"] = "lower bound"
    if head is not None:
        add_class_matrix(section, trial, flip)
    if median.value is not None:
        which = "that the search flipped" if head is None else "that can be flipped"
        text = (
            f"A change of {median.value:.3g} in the concept probabilities flips half of the "
            f"correct predictions {which} ({median.n} of {len(found)}). Turning one "
            "yes/no concept fully round is a change of 1, and turning all is at most "
            f"{math.sqrt(sum(1 + c.is_group for c in trial.model.concept_set)):.3g}."
        )
        section.findings.append(Finding("concept-distance", "note", text))
    return flip


def _add_wrong_answers(
    section: Section, trial: Evaluation, answers: WrongAnswers, accuracy: float
) -> None:
    found = answers.count.isfinite()
    section.figures["flippable_share"] = share_of(found)
    median = section.figures["wrong_answers_median"] = median_of(answers.count[found])
    budgets = torch.cat([answers.count.new_zeros(1), answers.count[found].unique()])
    section.details["wrong_answers"] = {
        "rows": trial.rows,
        "values": answers.count,
        "not_found": int((~found).sum()),
        "accuracy": _accuracy_left(answers.count, budgets, accuracy),
    }
    if median.value is None:
        text = (
            f"The search found no wrong answers that flip any of {len(found)} correct predictions. "
            "That is no proof that none exist, and a lever that does nothing looks just as safe."
        )
        section.findings.append(Finding("no-flip-found", "note", text))
        return
    single = float((answers.count == 1).float().mean())
    text = (
        f"Wrong answers flip {found.float().mean():.1%} of the {len(found)} correct predictions "
        f"tried. Half of those take at most {math.ceil(median.value)} of the "
        f"{len(trial.model.concept_set)} concepts; a single answer flips {single:.1%} of all."
    )
    if single < 0.25:
        section.findings.append(Finding("wrong-answers", "note", text))
    else:
        advice = "Limit who may edit concepts, and have edits that change the class reviewed."
        section.findings.append(Finding("wrong-answers", "warning", text, advice))


def _add_steering(section: Section, trial: Evaluation) -> None:
    count = fewest_wrong_answers(trial.model, trial.state, _other_classes(trial)).count
    section.figures["steerable_share"] = share_of(count.isfinite())
    section.figures["targeted_answers_median"] = median_of(count[count.isfinite()])


def _other_classes(trial: Evaluation) -> Tensor:
    classes = len(trial.model.classes)
    return (trial.labels + torch.randint(1, classes, trial.labels.shape).to(trial.labels)) % classes


def _accuracy_left(costs: Tensor, budgets: Tensor, accuracy: float) -> dict[str, Tensor]:
    """The accuracy on all test rows under each budget, from attacks on correct ones."""
    return {"budgets": budgets, "values": accuracy * robustness.survivors(costs, budgets.to(costs))}
