"""`tune`: makes a model easier to correct."""

import logging

from conceptlever.core.errors import LeverError, argument
from conceptlever.data.concept_data import ConceptData
from conceptlever.fitting.checkpoints import defer_checkpoint_deletion
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.methods.method import MethodChoice, find_method
from conceptlever.methods.recipes import finetuning
from conceptlever.methods.recipes.bounded import Bounded
from conceptlever.methods.recipes.evidence import Evidence
from conceptlever.models.base import LeverModel, require_lever
from conceptlever.models.registry import is_built_in
from conceptlever.runtime.devices import Device, reference_tensor, using_device
from conceptlever.runtime.isolation import isolated, working_copy
from conceptlever.runtime.processes import on_all_ranks


@on_all_ranks()
@defer_checkpoint_deletion()
def tune(
    model: LeverModel,
    data: ConceptData,
    method: MethodChoice = "evidence",
    *,
    max_influence: float | None = None,
    beta: float | None = None,
    train_backbone: bool = False,
    epochs: int | None = None,
    seed: int = 0,
    device: Device = None,
) -> LeverModel:
    """A new model that gains more from corrections. It learns from training and validation rows.

    Args:
        method: "evidence" leaves every unedited prediction as it is, and weighs corrections against
            it. The others are the recipes of Laguna et al. (2024) as published: "finetune-i",
            "finetune-mt", "finetune-a", "posthoc-cbm" and "posthoc-cbm-residual". Or your own
            `Method`, whose loss trains the layers after the backbone.
        max_influence: Makes a bounded model: giving one answer, of any value, moves the log-odds
            of any two classes by at most this much, whatever else is answered. Replacing an answer
            moves them by at most twice that. The result's `influence_range` shows what other
            bounds give on validation rows.
        beta: For "finetune-i", the weight of the loss after corrections, from 0 to 1; by default 1.
        train_backbone: For "finetune-i", train the layers before the probe too.
        epochs: For the published recipes; by default their 100.
        device: Where to work. The result comes back on the device of `model`.
    """
    require_lever(model)
    chosen = find_method("tune", method)
    if max_influence is not None and type(chosen) is Evidence:
        chosen = Bounded()
    chosen = chosen.with_settings(
        max_influence=max_influence, beta=beta, train_backbone=train_backbone or None
    )
    if model.erased and not isinstance(chosen, Evidence):
        raise LeverError(
            f"The method {chosen.name!r} would learn the erased concepts again. Tune the model "
            "first, and erase afterwards; or use the default method."
        )
    chosen.check(model.untuned, data)
    schedule = chosen.schedule(finetuning.PUBLISHED.lasting(epochs), epochs)
    if (bound := getattr(model, "max_influence", None)) and not isinstance(chosen, Bounded):
        logging.getLogger(__name__).warning(
            "The model bounds what one answer can do, and the new one will not. To keep the "
            "bound, give %s.",
            argument("max_influence", bound),
        )
    with using_device(device), isolated(seed):
        ours, data = working_copy(model.untuned), data.aligned_to(model.schema)
        resumable = is_built_in(chosen) and is_built_in(ours)
        training = TrainingSet(data, ours.backbone, not chosen.train_backbone, resumable=resumable)
        tuned = chosen.fit(ours, training, schedule)
    tuned.schema, tuned.method, tuned.history = model.schema, chosen.as_dict(), None
    tuned.before_after = None
    return tuned.to(reference_tensor(model)).eval().requires_grad_(False)
