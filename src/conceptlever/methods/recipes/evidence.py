"""`tune`'s default method: learn what answers say about the class, and how far to trust them.

A trained network is nearly always right on its own training rows, so a head that saw its output
there would learn to ignore the expert. The work is therefore split in two:

1. Two classifiers learn to predict the class from answers alone. They see only concept labels,
   which no network has memorised.
2. A few mixing weights say how much these classifiers count beside the network's logits. They are
   fitted to simulated interventions on validation rows.
"""

import copy
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from conceptlever.core.concepts import ConceptSet
from conceptlever.core.errors import LeverError, argument
from conceptlever.fitting.loop import fit, minimise
from conceptlever.fitting.probes import FEWEST_ROWS, Fold, concept_folds
from conceptlever.fitting.schedule import Schedule, epochs_for
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.interventions.experts import mistaken
from conceptlever.methods.method import Method
from conceptlever.models.base import LeverModel
from conceptlever.models.kinds.tuned import EvidenceModel, TunedModel
from conceptlever.models.state import State, join, take
from conceptlever.runtime.blocks import BLOCK_ROWS
from conceptlever.runtime.devices import reference_tensor

# The simulated expert is wrong this often, on average.
ERROR_RATE = 0.05
# A network can be confident and wrong on new or attacked inputs, which validation rows seldom show.
# An expert who answers everything must still be able to overrule it. So in this share of the fully
# answered simulations, the network's output is swapped for that of another row.
FOOLED_RATE = 0.03
# Limits on the simulated interventions to which the mixing weights are fitted.
MIX_LOGITS, MIX_ROWS = 400_000, 12_000


@dataclass(frozen=True)
class TuningRows:
    """The base model's state, the class and the concept labels of every row of a training set."""

    state: State
    labels: Tensor
    truth: Tensor


class Evidence(Method):
    """Leaves the model as it is, and adds the evidence in an expert's answers to its logits."""

    name = "evidence"
    used_by = ("tune",)

    def schedule(self, usual: Schedule, epochs: int | None) -> Schedule:
        if epochs is not None:
            raise LeverError(
                f"The method {self.name!r} sets its own number of epochs, so it takes no "
                f"{argument('epochs')}."
            )
        return usual

    def fit(self, model: LeverModel, training: TrainingSet, schedule: Schedule) -> LeverModel:
        return fit_evidence(model, training)


def fit_evidence(base: LeverModel, training: TrainingSet) -> TunedModel:
    model = TunedModel.around(base).to(reference_tensor(base)).eval().requires_grad_(False)
    training, rows = tuning_rows(model, training)
    folds = concept_folds(training)
    untrained, simulations = copy.deepcopy(model.answer_classifier.state_dict()), []
    for fold in folds:
        model.answer_classifier.load_state_dict(untrained)
        _fit_answer_classifiers(model, training, rows, fold.fit)
        simulations.append(
            _simulate(model, rows, *simulation_rows(training, fold), share=1 / len(folds))
        )
    if len(folds) > 1:
        model.answer_classifier.load_state_dict(untrained)
        _fit_answer_classifiers(model, training, rows, training.with_concept_labels())
    # Rows without any intervention fix the weights of the first knot. They need no concept labels.
    unedited = take(rows.state, training.val)
    labels = training.labels[training.val]
    simulations.append(
        {"terms": model.terms(unedited), "knots": model.knot_weights(unedited), "y": labels}
    )
    _fit_mix(model, join(simulations), len(labels))
    return model


def tuning_rows(model: EvidenceModel, training: TrainingSet) -> tuple[TrainingSet, TuningRows]:
    """The training set, or a sample if it is large, and the model's state on all its rows."""
    if not len(training.val):
        raise LeverError(
            "Tuning needs validation rows with a class: only rows that the model was not trained "
            "on show how far to trust it."
        )
    training = training.sample()
    blocks = training.blocks(torch.arange(len(training.rows)))
    state = join([model.lift(training.features(at)) for at in blocks])
    return training, TuningRows(state, training.labels, model.without_erased(training.concepts()))


def initial_log_scale(logits: Tensor) -> Tensor:
    """A fit starts where the base logits have a spread of 3, whatever their own scale."""
    return (3 / logits.std(1).mean().clamp(min=1e-12)).log()


def simulated_expert(concepts: ConceptSet, truth: Tensor) -> Tensor:
    """Answers to a random share of each row's concepts, often all. Half of the rows get errors."""
    share, rate = torch.rand(2, len(truth), 1, device=truth.device)
    answers = mistaken(concepts, truth, (8 * ERROR_RATE * (rate - 0.5)).clamp(min=0))
    asked = truth.new_empty(len(truth), len(concepts)).uniform_() < 1.3 * share**1.5
    return concepts.reveal(answers, asked)


def count_answer_rates(
    model: EvidenceModel, training: TrainingSet, rows: TuningRows, labelled: Tensor
) -> None:
    """Set the model's `rates`, from the concept labels of the rows `labelled`."""
    concepts, classes = model.concept_set, len(model.classes)

    def by_class(values: Tensor, at: Tensor) -> Tensor:
        return values.new_zeros(classes, values.shape[1]).index_add(0, rows.labels[at], values)

    # The prior is one pseudo-row for each class: the mean predicted concepts of its rows. Without
    # it, every answer would rule out a class that has no concept-labelled row.
    seen = torch.cat([labelled, (~training.has_concepts).nonzero()[:, 0]])
    readings = by_class(concepts.to_value_probabilities(rows.state["readings"][seen]), seen)
    counts = by_class(concepts.to_value_probabilities(rows.truth[labelled]).nan_to_num(), labelled)
    rates = concepts.normalise(counts + concepts.normalise(readings + 0.01))
    model.rates.copy_(concepts.normalise(rates + ERROR_RATE / 2))


def _fit_answer_classifiers(
    model: TunedModel, training: TrainingSet, rows: TuningRows, labelled: Tensor
) -> None:
    """Count naive Bayes' answer rates, and train the neural classifier on answers."""
    concepts, classes = model.concept_set, len(model.classes)
    count_answer_rates(model, training, rows, labelled)
    truth = torch.cat([rows.truth[labelled], concepts.from_value_weights(model.rates)])
    labels = torch.cat([rows.labels[labelled], torch.arange(classes, device=truth.device)])

    def loss(at: Tensor, epoch: float) -> Tensor:
        given = concepts.to_value_probabilities(simulated_expert(concepts, truth[at])).nan_to_num()
        return F.cross_entropy(model.answer_classifier(given), labels[at])

    schedule = _schedule(len(truth))
    fit(
        model.answer_classifier.parameters(),
        loss,
        torch.arange(len(truth)),
        schedule,
        title="Tuning",
    )


def _schedule(rows: int) -> Schedule:
    """The answer classifier's schedule. Steps, batch size and learning rate grow with the rows."""
    steps, batch_size = min(max(rows // 10, 500), 2500), min(max(rows // 20, 128), 512)
    epochs, rate = epochs_for(steps, rows, batch_size), 5e-3 * (batch_size / 128) ** 0.5
    return Schedule(epochs, rate, batch_size, weight_decay=0.1, warmup=epochs / 20)


def simulation_rows(training: TrainingSet, fold: Fold) -> tuple[Tensor, Tensor]:
    """Held-out rows to simulate interventions on, and for each the row that gives its answers.

    That is the row itself. But where too few validation rows have concept labels, each takes the
    labels of a held-out row of its class.
    """
    own = fold.check[torch.isin(fold.check, training.val)]
    if len(training.with_concept_labels(training.val)) >= FEWEST_ROWS:
        return own, own
    labels = training.labels.cpu()
    spare = training.val[torch.randperm(len(training.val))[:2000]]
    same_class = labels[spare, None] == labels[fold.check]
    answer_rows = fold.check[(torch.rand(same_class.shape) * same_class).argmax(1)]
    cases, answer_rows = spare[same_class.any(1)], answer_rows[same_class.any(1)]
    return (cases, answer_rows) if len(cases) >= FEWEST_ROWS else (fold.check, fold.check)


def _simulate(
    model: TunedModel, rows: TuningRows, cases: Tensor, answer_rows: Tensor, share: float
) -> State:
    """The `terms` and `knot_weights` under simulated interventions, and the true classes."""
    count = max(1, int(share * min(MIX_ROWS, MIX_LOGITS / len(model.classes))))
    picks = torch.randperm(max(count, len(cases)))[:count] % len(cases)
    parts = []
    for at in picks.split(BLOCK_ROWS // 4):
        answers = simulated_expert(model.concept_set, rows.truth[answer_rows[at]])
        thorough = model.concept_set.known(answers).float().mean(1).cpu() ** 2
        fooled = torch.rand(len(at)) < FOOLED_RATE * thorough
        seen = torch.where(fooled, cases[torch.randint(len(cases), at.shape)], cases[at])
        state = model.edit(take(rows.state, seen), answers)
        parts.append({"terms": model.terms(state), "knots": model.knot_weights(state)})
    return {**join(parts), "y": rows.labels[cases[picks]]}


def _fit_mix(model: TunedModel, simulations: State, rows: int) -> None:
    start = torch.zeros_like(model.mix)
    start[:, 0] = initial_log_scale(simulations["terms"][:, 0])
    model.mix = nn.Parameter(start.clone())

    def loss() -> Tensor:
        logits = model.logits_from_terms(simulations["terms"], simulations["knots"])
        # A prior worth about one row. It keeps the weights finite if no row is wrong, and smooth
        # across knots, so that they extend to shares of answers that the labels never reach.
        prior = 0.1 * (model.mix - start).square().sum() + model.mix.diff(dim=0).square().sum()
        return F.cross_entropy(logits, simulations["y"]) + prior / rows

    minimise([model.mix], loss, steps=60)
