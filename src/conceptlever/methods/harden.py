"""`harden`: makes a model harder to attack, and keeps it correctable."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Literal

from conceptlever.attacks.spaces.input_space import InputSpace
from conceptlever.auditing.key_figures import BeforeAfter, key_figures
from conceptlever.auditing.options import AttackOptions
from conceptlever.core.arguments import as_list
from conceptlever.core.errors import LeverError, argument
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.inputs.base import Inputs
from conceptlever.fitting.checkpoints import defer_checkpoint_deletion
from conceptlever.fitting.schedule import Schedule, epochs_for
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.methods.method import Method, MethodChoice, find_method
from conceptlever.methods.recipes import adversarial, spectra  # noqa: F401  (they define methods)
from conceptlever.methods.refitting import refit
from conceptlever.models.base import LeverModel, require_lever
from conceptlever.models.registry import is_built_in
from conceptlever.runtime.devices import Device, reference_tensor, using_device
from conceptlever.runtime.isolation import isolated, working_copy
from conceptlever.runtime.processes import on_all_ranks
from conceptlever.runtime.progress import print_safely

# The default epsilon, as a multiple of the median input distance before hardening. A pretrained
# network relies on faint detail in photographs, which it can give up at little cost.
EPSILON_MULTIPLE, PHOTOGRAPH_MULTIPLE = 1.5, 7.0
# The larger multiple is capped at the customary budgets: 4/255 for L∞, and 2/255 · √(input size)
# for L2.
PER_PIXEL_BUDGET = {2: 2 / 255, math.inf: 4 / 255}


@on_all_ranks()
@defer_checkpoint_deletion()
def harden(
    model: LeverModel,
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
) -> LeverModel:
    """A new model that takes a larger change to flip. The whole network is trained further.

    Args:
        epsilon: The size of the input changes to train against, in the inputs' own units. By
            default 1.5 times the model's median input distance on validation rows, and up to 7
            times for a large network on photographs. For a table, that default is in standard
            deviations of each column.
        method: "combined" is adversarial training on class and concepts, with a concept margin
            and corrections. "adversarial" is that on the class alone; "jacobian" penalises the
            concepts' slope in the input; "spectra", or a `Spectra`, is SPECTRA as published.
            Your own `Method` trains the whole network with its loss; if it has the settings
            `epsilon` and `norm`, it is given them.
        norm: 2 or `math.inf`.
        show: End by printing the key figures before and after, on validation rows. They are
            also kept as the new model's `before_after`, which is otherwise None.
        device: Where to work. The result comes back on the device of `model`.
        locked_columns: A table's columns that an attacker cannot change.
        column_scales: The units of `epsilon` in a table, as in `audit`.
    """
    require_lever(model)
    chosen = find_method("harden", method).with_settings(
        epsilon=epsilon, locked_columns=as_list(locked_columns) or None, column_scales=column_scales
    )
    if norm != 2 and chosen.has_setting("norm"):
        chosen = chosen.with_settings(norm=norm)
    norm, epsilon = getattr(chosen, "norm", norm), getattr(chosen, "epsilon", None)
    columns = getattr(chosen, "locked_columns", ()), getattr(chosen, "column_scales", None)
    options = AttackOptions(None, epsilon, norm, *columns)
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
        before = key_figures(model, data, "val", space) if show or needs_epsilon else None
        if before and needs_epsilon:
            median = before.input_distance_median.value
            epsilon = default_epsilon(model.backbone.is_large, data.inputs, median, norm)
            chosen = chosen.with_settings(epsilon=epsilon)
        with isolated(seed):
            hardened = working_copy(model)
            held_out = _train_further(hardened, data, chosen, epochs)
        hardened.method, hardened.history, hardened.before_after = chosen.as_dict(), None, None
        if before and show:
            after = key_figures(hardened, data, "val", space)
            hardened.before_after = BeforeAfter(before, after, epsilon, norm, held_out, space.unit)
            print_safely(str(hardened.before_after))
    return hardened.to(reference_tensor(model))


def _train_further(
    model: LeverModel, data: ConceptData, method: Method, epochs: int | None
) -> bool:
    """Train `model` in place. Returns whether the validation rows were held out."""
    resumable = is_built_in(method) and is_built_in(model.untuned)
    training = TrainingSet(data, model.backbone, frozen=False, resumable=resumable)
    held_out = len(training.fit_positions) == len(training.train)
    if not held_out:
        logging.getLogger(__name__).warning(
            "Only validation rows have concept labels, so they are trained on too. Scores on them "
            "will be too high, and a probe or a tuned model that is fitted on them will trust the "
            "network too much. Audit the result on test rows."
        )
    steps, rate, batch_size = (300, 6e-4, 32) if model.backbone.is_large else (350, 5e-3, 64)
    length = epochs_for(steps, len(training.train), batch_size) if epochs is None else epochs
    usual = Schedule(length, rate, batch_size, weight_decay=0.05, warmup=length / 10)
    method.fit(model.untuned, training, method.schedule(usual, epochs))
    refit(model, training)
    return held_out


def default_epsilon(is_large: bool, inputs: Inputs, median: float | None, norm: float) -> float:
    """From the `median` input distance of a network that is large or not."""
    if median is None:
        raise LeverError(
            f"Too few validation rows could be flipped, so give {argument('epsilon')}."
        )
    epsilon = EPSILON_MULTIPLE * median
    if inputs.are_photographs and is_large:
        customary = PER_PIXEL_BUDGET[norm] * math.prod(inputs.shape) ** (1 / norm)
        epsilon = max(epsilon, min(PHOTOGRAPH_MULTIPLE * median, customary))
    return float(f"{epsilon:.2g}")
