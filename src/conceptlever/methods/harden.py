"""`harden`: makes a model harder to attack, and keeps it correctable."""

import logging
from collections.abc import Mapping, Sequence
from typing import Literal

from torch import nn

from conceptlever.attacks.spaces.input_space import InputSpace
from conceptlever.auditing.key_figures import BeforeAfter, key_figures
from conceptlever.auditing.options import AttackOptions
from conceptlever.core.arguments import as_list
from conceptlever.core.errors import LeverError, argument
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.inputs.transforms import Transform
from conceptlever.fitting.checkpoints import defer_checkpoint_deletion
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.methods.attach import attach
from conceptlever.methods.hardening.budget import hardest_within
from conceptlever.methods.hardening.defaults import default_epsilon, default_schedule
from conceptlever.methods.hardening.duration import announce, expected_seconds
from conceptlever.methods.method import MethodChoice, find_method
from conceptlever.methods.recipes import adversarial, spectra  # noqa: F401  (they define methods)
from conceptlever.methods.refitting import refit
from conceptlever.methods.tune import tune
from conceptlever.models.base import LeverModel
from conceptlever.models.registry import is_built_in
from conceptlever.runtime.devices import Device, reference_tensor, using_device
from conceptlever.runtime.isolation import isolated, working_copy
from conceptlever.runtime.processes import on_all_ranks
from conceptlever.runtime.progress import print_safely

log = logging.getLogger(__name__)


@on_all_ranks()
@defer_checkpoint_deletion()
def harden(
    model: nn.Module,
    data: ConceptData,
    epsilon: float | None = None,
    method: MethodChoice = "combined",
    *,
    norm: float = 2,
    epochs: int | None = None,
    seed: int = 0,
    show: bool = True,
    device: Device = None,
    locked_columns: Sequence[str] = (),
    column_scales: Literal["std"] | Mapping[str, float] | None = None,
    accuracy_budget: float | None = None,
    transform: Transform | None = None,
) -> LeverModel:
    """A new model that takes a larger change to flip. The whole network is trained further.

    Args:
        model: A model with a lever; or your own classifier, which is then attached and tuned
            first. The result's `backbone.network` is a hardened copy of it, of your own class.
        epsilon: The size of the input changes to train against, in the inputs' own units. By
            default 1.5 times the model's median input distance on validation rows. A large
            network on photographs gets up to 10 times with "combined", and else up to 7 times.
            For a table, the default is in standard deviations of each column.
        method: "combined" is adversarial training on class and concepts, which keeps a large
            network on photographs near its original features. "adversarial" is PGD training on the
            class alone; "jacobian" penalises the concepts' slope in the input; "spectra", or a
            `Spectra`, is SPECTRA as published.
            Your own `Method` trains the whole network with its loss; if it has the settings
            `epsilon` and `norm`, it is given them.
        norm: 2 or `math.inf`.
        show: End by printing the key figures before and after, on validation rows. They are
            also kept as the new model's `before_after`, which is otherwise None.
        device: Where to work. The result comes back on the device of `model`.
        locked_columns: A table's columns that an attacker cannot change.
        column_scales: The units of `epsilon` in a table, as in `audit`.
        accuracy_budget: The validation accuracy that may be lost, such as 0.02 for two points.
            If hardening costs more, the weights are moved back towards the original ones until it
            does not.
        transform: With your own classifier, its preprocessing, as for `attach`.
    """
    if accuracy_budget is not None and not 0 <= accuracy_budget < 1:
        raise LeverError(
            f"{argument('accuracy_budget', accuracy_budget)} must be a share from 0 to below 1: "
            "0.02 allows two points."
        )
    chosen = find_method("harden", method).with_settings(
        epsilon=epsilon, locked_columns=as_list(locked_columns) or None, column_scales=column_scales
    )
    if chosen.has_setting("accuracy_budget"):
        chosen = chosen.with_settings(accuracy_budget=accuracy_budget)
    if norm != 2 and chosen.has_setting("norm"):
        chosen = chosen.with_settings(norm=norm)
    norm, epsilon = getattr(chosen, "norm", norm), getattr(chosen, "epsilon", None)
    columns = getattr(chosen, "locked_columns", ()), getattr(chosen, "column_scales", None)
    options = AttackOptions(None, epsilon, norm, *columns)
    model = _with_lever(model, data, transform, seed, device)
    data = data.aligned_to(model.schema)
    if not (len(data.rows("train")) and len(data.rows("val"))):
        raise LeverError("Hardening needs both training and validation rows with a class.")
    chosen.check(model, data)
    needs_epsilon = epsilon is None and chosen.has_setting("epsilon")
    scales = options.scales_for(data.inputs)
    if chosen.has_setting("column_scales"):
        chosen = chosen.with_settings(column_scales=scales)
    elif chosen.has_setting("epsilon"):
        scales = None  # a user's own method takes its epsilon in the inputs' units
    space = InputSpace.of(data.inputs, norm, options.locked_columns, scales)
    with using_device(device):
        hardened = working_copy(model)
        resumable = is_built_in(chosen) and is_built_in(model.untuned)
        training = TrainingSet(data, hardened.backbone, frozen=False, resumable=resumable)
        held_out = _holds_out_validation_rows(training, accuracy_budget)
        if isinstance(method, str):  # an object or a saved dict has its settings already
            chosen = chosen.adapted_to(training)
        schedule = chosen.schedule(default_schedule(training, epochs), epochs)
        announce(expected_seconds(training, chosen, schedule, 2 if show else int(needs_epsilon)))

        before = key_figures(model, data, "val", space) if show or needs_epsilon else None
        if before and needs_epsilon:
            median, replay = before.input_distance_median.value, getattr(chosen, "replay", False)
            epsilon = default_epsilon(model.backbone, data.inputs, median, norm, replay)
            chosen = chosen.with_settings(epsilon=epsilon)
        with isolated(seed):
            chosen.fit(hardened.untuned, training, schedule)
            hardened.method, hardened.history = chosen.as_dict(), None
            if accuracy_budget is None:
                refit(hardened, training)
            else:
                hardened = hardest_within(accuracy_budget, model, hardened, data)
        hardened.before_after = None
        if before and show:
            after = key_figures(hardened, data, "val", space)
            hardened.before_after = BeforeAfter(before, after, epsilon, norm, held_out, space.unit)
            print_safely(str(hardened.before_after))
    return hardened.to(reference_tensor(model))


def _with_lever(
    model: nn.Module, data: ConceptData, transform: Transform | None, seed: int, device: Device
) -> LeverModel:
    """A plain classifier is tuned too, as only then can its lever be exported."""
    if not isinstance(model, LeverModel):
        attached = attach(model, data=data, transform=transform, seed=seed, device=device)
        return tune(attached, data, seed=seed, device=device)
    if transform is not None:
        raise LeverError(
            f"This model has its preprocessing already. {argument('transform')} is for a network "
            "that has no lever yet."
        )
    return model


def _holds_out_validation_rows(training: TrainingSet, accuracy_budget: float | None) -> bool:
    if len(training.fit_positions) == len(training.train):
        return True
    cause = "Only validation rows have concept labels, so they are trained on too."
    if accuracy_budget is not None:
        raise LeverError(
            f"{cause} They cannot then show what hardening costs. Label the concepts of some "
            f"training rows, or leave out {argument('accuracy_budget')}."
        )
    log.warning(
        "%s Scores on them will be too high, and a probe or a tuned model that is fitted on them "
        "will trust the network too much. Audit the result on test rows.",
        cause,
    )
    return False
