"""`tune`'s default recipe: learn what answers say of the class, and how far to trust them.

A trained network is nearly always right on its own training rows, so a head that saw its output
there would learn to ignore the expert. The work is therefore split. What answers mean is learnt
from concept labels alone, which no network has memorised. Only the few weights that set them
against the network's logits see both, and they are fitted on validation rows.
"""

import copy
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from conceptlever.core.concepts import ConceptSet
from conceptlever.core.errors import LeverError
from conceptlever.fitting.loop import Schedule, epochs_for, fit, minimise
from conceptlever.fitting.probes import FEWEST_ROWS, Fold, concept_folds
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.interventions.experts import mistaken
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, join, take
from conceptlever.models.tuned import TunedModel
from conceptlever.runtime.devices import reference_tensor

# The expert is imagined to be wrong this often, on average.
ERROR_RATE = 0.05
# Validation rows seldom show a network that is sure and wrong, as it can be on new or attacked
# inputs. So that an expert who answers everything can still overrule it, the network is imagined
# to have seen another row altogether this often. Fewer answers make that rarer.
FOOLED_RATE = 0.03
# The simulated corrections on which the weights are fitted hold at most so many logits, and rows.
MIX_LOGITS, MIX_ROWS = 400_000, 12_000


@dataclass(frozen=True)
class _Rows:
    """The base model's state, the class and the concept labels of every row of a training set."""

    state: State
    labels: Tensor
    truth: Tensor


def fit_evidence(base: LeverModel, training: TrainingSet) -> TunedModel:
    model = TunedModel.around(base).to(reference_tensor(base)).eval().requires_grad_(False)
    if not len(training.val):
        raise LeverError(
            "Tuning needs validation rows with a class: only rows that the model was not trained "
            "on show how far to trust it."
        )
    training = training.sample()
    everywhere = torch.arange(len(training.rows))
    state = join([model.lift(training.features(at)) for at in everywhere.split(256)])
    rows, folds = _Rows(state, training.labels, training.concepts()), concept_folds(training)
    untrained, trials = copy.deepcopy(model.witness), []
    for fold in folds:
        model.witness = copy.deepcopy(untrained)
        _learn_meanings(model, rows, fold.fit, everywhere[~training.has_concepts])
        trials.append(_simulate(model, rows, *_judges(training, fold), share=1 / len(folds)))
    if len(folds) > 1:
        model.witness = untrained
        _learn_meanings(model, rows, training.labelled(), everywhere[~training.has_concepts])
    # Rows with no concept set tie the first knot down, and need no concept labels.
    unedited = take(state, training.val)
    labels = training.labels[training.val]
    trials.append({"terms": model.terms(unedited), "knots": model.knots(unedited), "y": labels})
    _fit_mix(model, join(trials), len(labels))
    return model


def simulated_expert(concepts: ConceptSet, truth: Tensor) -> Tensor:
    """Each row's expert answers a share of their own, often all, and half of them make errors."""
    share, rate = torch.rand(2, len(truth), 1, device=truth.device)
    answers = mistaken(concepts, truth, (8 * ERROR_RATE * (rate - 0.5)).clamp(min=0))
    asked = truth.new_empty(len(truth), len(concepts)).uniform_() < 1.3 * share**1.5
    return concepts.reveal(answers, asked)


def _learn_meanings(model: TunedModel, rows: _Rows, labelled: Tensor, unlabelled: Tensor) -> None:
    """Set the rates, and train the witness."""
    concepts, classes = model.concept_set, len(model.classes)

    def by_class(values: Tensor, at: Tensor) -> Tensor:
        return values.new_zeros(classes, values.shape[1]).index_add(0, rows.labels[at], values)

    # Each class starts from one imagined row: its mean reading, over rows with and without
    # concept labels. So a class that has no labelled row is not ruled out by every answer.
    seen = torch.cat([labelled, unlabelled])
    readings = by_class(concepts.to_answers(rows.state["readings"][seen]), seen)
    counts = by_class(concepts.to_answers(rows.truth[labelled]).nan_to_num(), labelled)
    rates = concepts.normalise(counts + concepts.normalise(readings + 0.01))
    model.rates.copy_(concepts.normalise(rates + ERROR_RATE / 2))

    truth = torch.cat([rows.truth[labelled], concepts.from_odds(model.rates)])
    labels = torch.cat([rows.labels[labelled], torch.arange(classes, device=truth.device)])

    def loss(at: Tensor, epoch: float) -> Tensor:
        given = concepts.to_answers(simulated_expert(concepts, truth[at])).nan_to_num()
        return F.cross_entropy(model.witness(given), labels[at])

    schedule = _schedule(len(truth))
    fit(model.witness.parameters(), loss, torch.arange(len(truth)), schedule, title="Tuning")


def _schedule(rows: int) -> Schedule:
    """More rows can teach finer interactions, so they get more steps, and larger ones."""
    steps, batch_size = min(max(rows // 10, 500), 2500), min(max(rows // 20, 128), 512)
    epochs, rate = epochs_for(steps, rows, batch_size), 5e-3 * (batch_size / 128) ** 0.5
    return Schedule(epochs, rate, batch_size, weight_decay=0.1, warmup=epochs / 20)


def _judges(training: TrainingSet, fold: Fold) -> tuple[Tensor, Tensor]:
    """Rows on which to judge the base model, and for each the row whose concept labels to use.

    Where validation rows lack concept labels, they borrow those of a held-out row of their class.
    """
    own = fold.check[torch.isin(fold.check, training.val)]
    if len(training.labelled(training.val)) >= FEWEST_ROWS:
        return own, own
    labels = training.labels.cpu()
    spare = training.val[torch.randperm(len(training.val))[:2000]]
    alike = labels[spare, None] == labels[fold.check]
    lenders = fold.check[(torch.rand(alike.shape) * alike).argmax(1)]
    judges, lenders = spare[alike.any(1)], lenders[alike.any(1)]
    return (judges, lenders) if len(judges) >= FEWEST_ROWS else (fold.check, fold.check)


def _simulate(
    model: TunedModel, rows: _Rows, judges: Tensor, lenders: Tensor, share: float
) -> State:
    """The terms, knots and classes of simulated corrections."""
    count = max(1, int(share * min(MIX_ROWS, MIX_LOGITS / len(model.classes))))
    picks = torch.randperm(max(count, len(judges)))[:count] % len(judges)
    parts = []
    for at in picks.split(1024):
        answers = simulated_expert(model.concept_set, rows.truth[lenders[at]])
        thorough = model.concept_set.known(answers).float().mean(1).cpu() ** 2
        fooled = torch.rand(len(at)) < FOOLED_RATE * thorough
        seen = torch.where(fooled, judges[torch.randint(len(judges), at.shape)], judges[at])
        state = model.edit(take(rows.state, seen), answers)
        parts.append({"terms": model.terms(state), "knots": model.knots(state)})
    return {**join(parts), "y": rows.labels[judges[picks]]}


def _fit_mix(model: TunedModel, trials: State, rows: int) -> None:
    # Start where the base logits have a spread of 3, whatever their own scale.
    start = torch.zeros_like(model.mix)
    start[:, 0] = (3 / trials["terms"][:, 0].std(1).mean().clamp(min=1e-12)).log()
    model.mix = nn.Parameter(start.clone())

    def loss() -> Tensor:
        logits = model.weigh(trials["terms"], trials["knots"])
        # Worth a row or two, which keeps weights finite where no row is wrong, and carries them
        # on to shares that the labels never reach.
        prior = 0.1 * (model.mix - start).square().sum() + model.mix.diff(dim=0).square().sum()
        return F.cross_entropy(logits, trials["y"]) + prior / rows

    minimise([model.mix], loss, steps=60)
