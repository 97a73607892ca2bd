"""`tune`: makes a model easier to correct."""

from conceptlever.data.concept_data import ConceptData
from conceptlever.fitting.checkpoints import defer_checkpoint_deletion
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.methods.method import MethodChoice, find_method
from conceptlever.methods.recipes import evidence, finetuning  # noqa: F401  (they define methods)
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
        beta: For "finetune-i", the weight of the loss after corrections, from 0 to 1; by default 1.
        train_backbone: For "finetune-i", train the layers before the probe too.
        epochs: For the published recipes; by default their 100.
        device: Where to work. The result comes back on the device of `model`.
    """
    require_lever(model)
    chosen = find_method("tune", method)
    chosen = chosen.with_settings(beta=beta, train_backbone=train_backbone or None)
    chosen.check(model.untuned, data)
    schedule = chosen.schedule(finetuning.PUBLISHED.lasting(epochs), epochs)
    with using_device(device), isolated(seed):
        ours, data = working_copy(model.untuned), data.aligned_to(model.schema)
        resumable = is_built_in(chosen) and is_built_in(ours)
        training = TrainingSet(data, ours.backbone, not chosen.train_backbone, resumable=resumable)
        tuned = chosen.fit(ours, training, schedule)
    tuned.schema, tuned.method, tuned.history = model.schema, chosen.as_dict(), None
    tuned.before_after = None
    return tuned.to(reference_tensor(model)).eval().requires_grad_(False)
