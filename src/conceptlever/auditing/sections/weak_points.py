"""Where concept attacks get in: between which classes, and through which concepts."""

import torch

from conceptlever.attacks.concepts.distance import concept_distance
from conceptlever.attacks.concepts.wrong_answers import WrongAnswers
from conceptlever.auditing.results import Finding, Section
from conceptlever.core.concepts import ConceptSet
from conceptlever.metrics.class_separation import separation
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.robustness import attackability, class_means, concept_shares
from conceptlever.models.state import take
from conceptlever.solvers.flip.result import Flip

# The matrix is kept to the most attackable classes, and to so many targeted attacks in all.
MATRIX_CLASSES, MATRIX_ATTACKS = 50, 12_500
CONCEPTS_RANKED = 30


def add_collapse(section: Section, trial: Evaluation) -> None:
    if (head := trial.model.affine_head(trial.state)) is None:
        return
    apart, names = separation(*head, trial.model.concept_set.groups), trial.model.classes
    pairs = apart.merged.triu().nonzero().tolist()
    predicted = len(trial.logits.argmax(1).unique())
    section.details["class_separation"] = {
        "least": apart.least,
        "median": apart.median,
        "closest": [names[c] for c in apart.closest],
        "merged_pairs": len(pairs),
        "classes_predicted": predicted,
    }
    if pairs:
        first, second = (names[c] for c in pairs[0])
        more = f", nor {len(pairs) - 1} more of the pairs of classes" if pairs[1:] else ""
        text = (
            f"The head has collapsed: the concepts hardly tell “{first}” from “{second}”{more}. "
            f"It predicts {predicted} of the {len(names)} classes on the test rows. A large "
            "distance between such classes is not robustness."
        )
        advice = (
            "Train with a weaker stability loss or weight decay, and check that these classes "
            "have training rows and differ in some concept."
        )
        section.findings.append(Finding("head-collapsed", "serious", text, advice))


def add_class_matrix(section: Section, trial: Evaluation, flip: Flip) -> None:
    """The median distance from each class to each other, over a few of its correct rows."""
    names = trial.model.classes
    scores = class_means(attackability(flip.distance), trial.labels, len(names)).nan_to_num(-1)
    shown = scores.argsort(descending=True, stable=True)[:MATRIX_CLASSES].sort().values
    most, size = MATRIX_ATTACKS // len(shown) ** 2, len(shown)
    medians, counts = flip.distance.new_full((size, size), torch.nan), []
    for place, label in enumerate(shown):
        part = trial.subset(trial.labels == label).sample(min(most, 100))
        counts.append(n := len(part.rows))
        rows = torch.arange(n, device=shown.device).repeat_interleave(size)
        aimed = concept_distance(part.model, take(part.state, rows), shown.repeat(n))
        if n and aimed is not None:
            medians[place] = aimed.distance.view(n, size).median(0).values
    section.details["class_matrix"] = {
        "classes": [names[c] for c in shown.tolist()],
        "rows": counts,
        "distances": medians,
    }


def add_concept_worth(
    section: Section, concepts: ConceptSet, flip: Flip | None, answers: WrongAnswers
) -> None:
    """Ranks concepts by the share of wrong-answer attacks that use them."""
    used = concepts.known(answers.edits[answers.count.isfinite()])
    if not len(used):
        return
    shares = used.double().mean(0)
    lengths = None if flip is None else concept_shares(concepts, flip.delta)
    section.details["concept_worth"] = [
        {
            "concept": concepts.items[q].name,
            "answers_share": shares[q],
            "distance_share": None if lengths is None else lengths[q],
        }
        for q in shares.argsort(descending=True, stable=True)[:CONCEPTS_RANKED].tolist()
    ]
