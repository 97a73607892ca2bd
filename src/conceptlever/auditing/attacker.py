"""The audit's second question: how little does an attacker with access to the concepts need?"""

import math

from conceptlever.auditing.examples import flip_examples
from conceptlever.auditing.glossary import Term
from conceptlever.auditing.section import Finding, Section, Trial
from conceptlever.measure.concept_distance import concept_distance
from conceptlever.measure.estimates import median_of, share_of
from conceptlever.measure.wrong_answers import WrongAnswers, fewest_wrong_answers
from conceptlever.solvers.flip import Flip
from conceptlever.solvers.status import Status

# The search for wrong answers tries every answer on every row; this caps their product.
ANSWER_TRIALS = 300_000

TERMS = {
    "concept_distance_median": Term(
        "Concept distance, median",
        "L2 over concept probabilities",
        "exact",
        "The smallest change of the concepts, within 0 to 1, that flips a correct prediction. "
        "Only for models whose head takes concepts.",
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
}


def audit_concept_attacks(trial: Trial) -> Section:
    """Attacks the rows that the model gets right; the others need no attacker."""
    section = Section(details={"wrong_already": int((~trial.correct).sum())})
    trial = trial.subset(trial.correct)
    if not len(trial.rows):
        return section
    if (flip := concept_distance(trial.model, trial.state)) is not None:
        _add_distance(section, trial, flip)
    trial = trial.sample(max(200, ANSWER_TRIALS // len(trial.model.concept_set.answers)))
    answers = fewest_wrong_answers(trial.model, trial.state)
    _add_wrong_answers(section, trial, answers)
    section.details["examples"] = flip_examples(trial, answers)
    return section


def _add_distance(section: Section, trial: Trial, flip: Flip) -> None:
    found = flip.distance.isfinite()
    median = section.figures["concept_distance_median"] = median_of(flip.distance[found])
    unreachable = int((flip.status == Status.UNREACHABLE).sum())
    section.details["concept_distance"] = {
        "rows": trial.rows,
        "values": flip.distance,
        "unreachable": unreachable,
    }
    if median.value is not None:
        text = (
            f"A change of {median.value:.3g} in the concept probabilities flips half of the "
            f"correct predictions that can be flipped ({median.n} of {len(found)}). Turning one "
            "yes/no concept fully round is a change of 1, and turning all is at most "
            f"{math.sqrt(trial.model.concept_set.width):.3g}."
        )
        section.findings.append(Finding("concept-distance", "note", text))


def _add_wrong_answers(section: Section, trial: Trial, answers: WrongAnswers) -> None:
    found = answers.count.isfinite()
    section.figures["flippable_share"] = share_of(found)
    median = section.figures["wrong_answers_median"] = median_of(answers.count[found])
    section.details["wrong_answers"] = {
        "rows": trial.rows,
        "values": answers.count,
        "not_found": int((~found).sum()),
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
