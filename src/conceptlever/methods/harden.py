"""`harden`: makes a model harder to attack, and keeps it correctable."""

import logging
import math
from typing import cast

from conceptlever.attacks.inputs.preparation import check_budget
from conceptlever.auditing.key_figures import BeforeAfter, key_figures
from conceptlever.core.errors import LeverError, unknown_name
from conceptlever.data.dataset import ConceptData
from conceptlever.data.inputs.base import Inputs
from conceptlever.fitting.checkpoints import kept_until_done
from conceptlever.fitting.loop import Schedule, epochs_for
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.methods.recipes.adversarial import Defence, fit_robustly
from conceptlever.methods.recipes.edit_strength import fit_probe_and_strength
from conceptlever.methods.recipes.evidence import fit_evidence
from conceptlever.methods.recipes.spectra import PAPER_SCHEDULE, Spectra, fit_spectra
from conceptlever.methods.recipes.standard import learning_rows
from conceptlever.methods.wrap import sampled_features
from conceptlever.models.base import LeverModel, require_lever
from conceptlever.models.probed import ProbedModel
from conceptlever.runtime.devices import reference_tensor
from conceptlever.runtime.isolation import isolated, working_copy
from conceptlever.runtime.processes import together

DEFENCES = {
    "combined": Defence(on_concepts=True, corrections=True, margin=0.3),
    "adversarial": Defence(),
    "jacobian": Defence(steps=0, corrections=True, jacobian=1.0),
}
# The default budget, as a multiple of the median input distance before hardening. A pretrained
# network leans on faint detail in photographs, which it can give up at little cost.
EPSILON_MULTIPLE, PHOTOGRAPH_MULTIPLE = 1.5, 7.0
# The latter stops at the customary budgets: so much for each pixel, in L2 as a root mean square.
CUSTOMARY = {2: 2 / 255, math.inf: 4 / 255}
# A network with more weights than this is taken to be pretrained, and is moved more gently.
LARGE = 10**6


@together()
@kept_until_done()
def harden(
    model: LeverModel,
    data: ConceptData,
    epsilon: float | None = None,
    method: str | Spectra = "combined",
    *,
    norm: float = 2,
    epochs: int | None = None,
    seed: int = 0,
    show: bool = True,
) -> LeverModel:
    """A new model that takes a larger change to flip. The whole network is trained further.

    Args:
        epsilon: The size of the input changes to train against, in the inputs' own units. By
            default 1.5 times the model's median input distance on validation rows, and up to 7
            times for a large network on photographs.
        method: "combined" is adversarial training on class and concepts, with a concept margin
            and corrections. "adversarial" is that on the class alone; "jacobian" penalises the
            concepts' slope in the input; "spectra", or a `Spectra`, is SPECTRA as published.
        norm: 2 or `math.inf`.
        show: End by printing the key figures before and after, on validation rows. They are
            also kept as the new model's `before_after`, which is otherwise None.
    """
    require_lever(model)
    check_budget(norm, epsilon)
    recipe = _recipe(method, data, epsilon)
    if method == "jacobian" and not model.reads_concepts:
        raise LeverError(
            "'jacobian' penalises the concepts' slope in the input, but this model predicts no "
            "concepts. Use 'combined' or 'adversarial'."
        )
    data = data.fitted_to(model.schema)
    if not (len(data.rows("train")) and len(data.rows("val"))):
        raise LeverError("Hardening needs both training and validation rows with a class.")
    needs_epsilon = epsilon is None and isinstance(recipe, Defence)
    before = key_figures(model, data, "val", norm) if show or needs_epsilon else None
    if before and needs_epsilon:
        epsilon = default_epsilon(model, data.inputs, before.input_distance_median.value, norm)
    with isolated(seed):
        ours = working_copy(model.untuned)
        training = TrainingSet(data, ours.backbone, frozen=False)
        held_out = len(learning_rows(training)) == len(training.train)
        if not held_out:
            logging.getLogger(__name__).warning(
                "Only validation rows have concept labels, so they are trained on too. Figures on "
                "them flatter the model, and a lever that is fitted on them trusts it too much. "
                "Audit the result on test rows."
            )
        if isinstance(recipe, Spectra):
            fit_spectra(ours, training, PAPER_SCHEDULE.lasting(epochs), recipe)
        else:
            fit_robustly(
                ours, training, _schedule(ours, training, epochs), recipe, epsilon or 0, norm
            )
        training.freeze()
        if ours.edits_activation:
            fit_probe_and_strength(cast(ProbedModel, ours), training)
        ours.recalibrate(lambda: sampled_features(ours, data))
        hardened = ours if model.untuned is model else fit_evidence(ours, training)
    before_after = None
    if before and show:
        after = key_figures(hardened, data, "val", norm)
        before_after = BeforeAfter(before, after, epsilon, norm, held_out)
        print(before_after)
    hardened.before_after = before_after  # type: ignore[assignment]
    return hardened.to(reference_tensor(model))


def default_epsilon(model: LeverModel, inputs: Inputs, median: float | None, norm: float) -> float:
    """From the model's `median` input distance."""
    if median is None:
        raise LeverError("Too few validation rows could be flipped, so give an epsilon.")
    epsilon = EPSILON_MULTIPLE * median
    if inputs.are_photographs and _is_large(model):
        customary = CUSTOMARY[norm] * math.prod(inputs.shape) ** (1 / norm)
        epsilon = max(epsilon, min(PHOTOGRAPH_MULTIPLE * median, customary))
    return float(f"{epsilon:.2g}")


def _is_large(model: LeverModel) -> bool:
    return sum(parameter.numel() for parameter in model.backbone.parameters()) > LARGE


def _recipe(method: str | Spectra, data: ConceptData, epsilon: float | None) -> Defence | Spectra:
    if isinstance(method, Spectra) or method == "spectra":
        if epsilon is not None:
            raise LeverError("SPECTRA changes no input, so it takes no epsilon.")
        return method if isinstance(method, Spectra) else Spectra()
    if method not in DEFENCES:
        raise unknown_name("method", method, [*DEFENCES, "spectra"])
    if data.inputs.are_text or not data.inputs.take(data.rows("train")[:1]).is_floating_point():
        raise LeverError(f"{method!r} changes inputs by small amounts, so it needs real numbers.")
    return DEFENCES[method]


def _schedule(model: LeverModel, training: TrainingSet, epochs: int | None) -> Schedule:
    steps, rate, batch_size = (300, 6e-4, 32) if _is_large(model) else (350, 5e-3, 64)
    epochs = epochs_for(steps, len(training.train), batch_size) if epochs is None else epochs
    return Schedule(epochs, rate, batch_size, weight_decay=0.05, warmup=epochs / 10)
