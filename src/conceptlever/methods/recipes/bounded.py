"""`tune(max_influence=...)`: fit each answer's evidence under a bound.

1. The scale of the base logits is a temperature, fitted on validation rows without any answers. It
   does not depend on the bound: a larger scale would resist answers only by being overconfident.
2. The evidence starts as naive Bayes' log answer rates, squashed into the bound. One weight says
   how much they count. It is fitted to simulated interventions on held-out rows.
3. All entries are then fitted freely, within the bound, to the concept labels.
4. That can overfit, so the held-out rows choose between the tables of 2 and 3, and their mean.
"""

import numbers
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from conceptlever.attacks.concepts.one_answer import flipped_by_one_answer
from conceptlever.core.errors import LeverError, argument
from conceptlever.data.concept_data import ConceptData
from conceptlever.fitting.loop import minimise
from conceptlever.fitting.probes import concept_folds
from conceptlever.fitting.schedule import Schedule
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.interventions.corrections import (
    corrected_logits,
    random_order,
    true_edits_at_share,
)
from conceptlever.methods.recipes import evidence
from conceptlever.methods.recipes.evidence import Evidence, TuningRows
from conceptlever.models.base import LeverModel
from conceptlever.models.kinds.bounded import BOUND_LIMITS, BoundedModel
from conceptlever.models.state import take
from conceptlever.runtime.devices import reference_tensor
from conceptlever.runtime.progress import track

# These bounds are fitted too, and measured on so many validation rows, for the user to choose from.
OTHER_BOUNDS, MEASURED_ROWS = (0.5, 0.8, 1.0, 1.2, 1.5, 2.0, 3.0), 2_000
# Each fit takes at most so many cases, and fewer if they would have more than `MIX_LOGITS` logits.
MOST_CASES = 4_000
# The weight of the squared distance between the free fit and its start, against one row's loss.
PENALTY = 0.1
# The shares of the free fit that are tried.
BLENDS = (0.0, 0.5, 1.0)


@dataclass(frozen=True)
class Bounded(Evidence):
    """Adds up the evidence of the answers, and bounds that of each by `max_influence`."""

    name = "bounded"
    max_influence: float | None = None

    def __post_init__(self) -> None:
        bound, (low, high) = self.max_influence, BOUND_LIMITS
        if bound is None:
            return
        if isinstance(bound, bool) or not (
            isinstance(bound, numbers.Real) and low <= bound <= high
        ):
            raise LeverError(
                f"{argument('max_influence')} is a change of log-odds, such as 1.2. It must be a "
                f"number from {low:g} to {high:g}, not {bound!r}. For no bound, leave it out."
            )
        object.__setattr__(self, "max_influence", float(bound))

    def check(self, model: LeverModel, data: ConceptData) -> None:
        if self.max_influence is None:
            raise LeverError(
                f"The method 'bounded' needs {argument('max_influence')}, such as 1.2."
            )

    def fit(self, model: LeverModel, training: TrainingSet, schedule: Schedule) -> LeverModel:
        assert self.max_influence is not None
        return fit_bounded(model, training, self.max_influence)


@dataclass(frozen=True)
class _Cases:
    """Calibrated base logits (N x C), the weight of each answer given (N x A), and the classes."""

    logits: Tensor
    given: Tensor
    labels: Tensor

    def loss(self, table: Tensor) -> Tensor:
        return F.cross_entropy(self.logits + self.given @ table, self.labels)


@dataclass(frozen=True)
class _Source:
    """What some `rows` with concept labels say: log answer rates (A x C), and `cases` to fit to."""

    log_rates: Tensor
    cases: _Cases
    rows: int

    def tables(self, weight: Tensor, bound: float) -> Tensor:
        """The evidence for each of the `BLENDS`. A mean of tables within the bound keeps it."""
        start = (weight * self.log_rates).contiguous()
        free = nn.Parameter(start.clone())

        def loss() -> Tensor:
            penalty = PENALTY * (free - start).square().sum() / self.rows
            return self.cases.loss(_squashed(free, bound)) + penalty

        minimise([free], loss, steps=30)
        ends = _squashed(start, bound), _squashed(free, bound)
        return torch.stack([torch.lerp(*ends, share) for share in BLENDS])


def fit_bounded(base: LeverModel, training: TrainingSet, max_influence: float) -> BoundedModel:
    model = BoundedModel.around(base, max_influence=max_influence, trials=[])
    model.to(reference_tensor(base)).eval().requires_grad_(False)
    training, rows = evidence.tuning_rows(model, training)
    model.log_scale.copy_(_log_scale(rows.state["logits"][training.val], rows.labels[training.val]))

    # All random draws come first, so each bound gets the fit that it would get if it were chosen.
    folds, sources, checks = concept_folds(training), [], []
    for fold in folds:
        sources.append(_source(model, training, rows, fold.fit))
        checks.append(_held_out(model, rows, *evidence.simulation_rows(training, fold)))
    labelled = training.with_concept_labels()
    whole = _source(model, training, rows, labelled) if len(folds) > 1 else None
    val = training.val[torch.randperm(len(training.val))[:MEASURED_ROWS]]
    order = random_order(model.concept_set, rows.truth[val])

    tables, trials = {}, []
    for bound in track(sorted({*OTHER_BOUNDS, max_influence}), "Tuning"):
        tables[bound] = _fit_evidence(sources, checks, whole, bound, len(training.val))
        _set_evidence(model, tables[bound], bound)
        trials.append({"max_influence": bound, **_measure(model, training, rows, val, order)})
    _set_evidence(model, tables[max_influence], max_influence)
    model.settings["trials"] = trials
    return model


def _set_evidence(model: BoundedModel, table: Tensor, bound: float) -> None:
    model.unclamped_evidence.copy_(table)
    model.settings["max_influence"] = bound


def _squashed(table: Tensor, bound: float) -> Tensor:
    """Small entries stay as they are, and large ones approach ±`bound` / 2."""
    return bound / 2 * torch.tanh(table / (bound / 2))


def _log_scale(logits: Tensor, labels: Tensor) -> Tensor:
    """Temperature scaling. A prior worth under one row keeps it finite if no row is wrong."""
    start = evidence.initial_log_scale(logits)
    change = nn.Parameter(torch.zeros_like(start))

    def loss() -> Tensor:
        prior = 0.1 * change.square() / len(labels)
        return F.cross_entropy(logits * (start + change).exp(), labels) + prior

    minimise([change], loss, steps=30)
    return start + change


def _fit_evidence(
    sources: list[_Source], checks: list[_Cases], whole: _Source | None, bound: float, rows: int
) -> Tensor:
    """Steps 2 to 4. With several folds, their choices are applied to the `whole` of the rows."""
    folds = list(zip(sources, checks, strict=True))
    log_weight = nn.Parameter(sources[0].log_rates.new_zeros(()))

    def loss() -> Tensor:
        weight = log_weight.exp()
        losses = [check.loss(_squashed(weight * own.log_rates, bound)) for own, check in folds]
        return torch.stack(losses).mean() + log_weight.square() / rows

    minimise([log_weight], loss, steps=10)
    tables = [source.tables(log_weight.exp(), bound) for source in sources]
    losses = [
        [check.loss(t).item() for t in own] for own, check in zip(tables, checks, strict=True)
    ]
    best = torch.tensor(losses).sum(0).argmin()
    return (tables[0] if whole is None else whole.tables(log_weight.exp(), bound))[best]


def _draw(model: BoundedModel, rows: int) -> Tensor:
    """Indices of `rows` rows for one fit. Few rows are repeated, to meet several random draws."""
    count = max(1, min(MOST_CASES, evidence.MIX_LOGITS // len(model.classes)))
    return torch.randperm(max(count, rows))[:count] % rows


def _source(
    model: BoundedModel, training: TrainingSet, rows: TuningRows, labelled: Tensor
) -> _Source:
    """The `_Source` of the rows `labelled`. The model's `rates` are set to theirs.

    A network is nearly always right on its training rows. So each case takes the logits of a
    random validation row instead, with the entries of the two rows' classes exchanged.
    """
    evidence.count_answer_rates(model, training, rows, labelled)
    logs = model.rates.log().T
    logs = logs - (logs.amax(1, keepdim=True) + logs.amin(1, keepdim=True)) / 2
    at = labelled[_draw(model, len(labelled))]
    others = training.val[torch.randint(len(training.val), at.shape)]
    logits = model.unanswered_logits(rows.state)[others]
    pair = torch.stack([rows.labels[at], rows.labels[others]], dim=1)
    logits = logits.scatter(1, pair, logits.gather(1, pair.flip(1)))
    cases = _Cases(logits, model.answer_weights(rows.truth[at]), rows.labels[at])
    return _Source(logs, cases, len(labelled))


def _held_out(model: BoundedModel, rows: TuningRows, at: Tensor, answer_rows: Tensor) -> _Cases:
    """A simulated expert on the rows `at`, whose true concepts are those of `answer_rows`."""
    picks = _draw(model, len(at))
    answers = evidence.simulated_expert(model.concept_set, rows.truth[answer_rows[picks]])
    logits = model.unanswered_logits(rows.state)[at[picks]]
    return _Cases(logits, model.answer_weights(answers), rows.labels[at[picks]])


def _measure(
    model: BoundedModel, training: TrainingSet, rows: TuningRows, at: Tensor, order: Tensor
) -> dict[str, list[int]]:
    """For each share in `BoundedModel.influence_range`, its count and its number of rows."""
    state, labels, truth = take(rows.state, at), rows.labels[at], rows.truth[at]
    labelled = training.has_concepts[at].to(labels.device)
    half = true_edits_at_share(model.concept_set, truth, order, 0.5)
    alone, with_half, with_all = (
        logits.argmax(1) == labels
        for logits in (
            model.decide(state),
            corrected_logits(model, state, half),
            corrected_logits(model, state, truth),
        )
    )
    hits = {
        "corrected_accuracy": with_all[labelled],
        "half_corrected_accuracy": with_half[labelled],
        "one_answer_flip_share": flipped_by_one_answer(model, state)[alone],
        "altered_answer_flip_share": flipped_by_one_answer(model, state, truth)[
            with_all & labelled
        ],
    }
    return {name: [int(hit.sum()), len(hit)] for name, hit in hits.items()}
