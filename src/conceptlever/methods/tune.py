"""`tune`: makes a model easier to correct."""

from conceptlever.core.errors import LeverError, unknown_name
from conceptlever.data.dataset import ConceptData
from conceptlever.fitting.checkpoints import kept_until_done
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.methods.recipes import finetuning
from conceptlever.methods.recipes.evidence import fit_evidence
from conceptlever.models.base import LeverModel, require_lever
from conceptlever.runtime.devices import reference_tensor
from conceptlever.runtime.isolation import isolated, working_copy
from conceptlever.runtime.processes import together

METHODS = (
    "evidence",
    "finetune-i",
    "finetune-mt",
    "finetune-a",
    "posthoc-cbm",
    "posthoc-cbm-residual",
)


@together()
@kept_until_done()
def tune(
    model: LeverModel,
    data: ConceptData,
    method: str = "evidence",
    *,
    beta: float | None = None,
    train_backbone: bool = False,
    epochs: int | None = None,
    seed: int = 0,
) -> LeverModel:
    """A new model that gains more from corrections. It learns from training and validation rows.

    Args:
        method: "evidence" leaves every unedited prediction as it is, and weighs corrections against
            it. The others are the recipes of Laguna et al. (2024) as published: "finetune-i",
            "finetune-mt", "finetune-a", "posthoc-cbm" and "posthoc-cbm-residual".
        beta: For "finetune-i", the weight of the loss after corrections, from 0 to 1; by default 1.
        train_backbone: For "finetune-i", train the layers before the probe too.
        epochs: For the published recipes; by default their 100.
    """
    require_lever(model)
    if method not in METHODS:
        raise unknown_name("method", method, METHODS)
    if method != "finetune-i" and (beta is not None or train_backbone):
        raise LeverError("beta and train_backbone apply only to the method 'finetune-i'.")
    if method == "evidence" and epochs is not None:
        raise LeverError("The method 'evidence' sets its own number of epochs.")
    with isolated(seed):
        ours = working_copy(model.untuned)
        if method in ("finetune-i", "finetune-mt") and not ours.edits_activation:
            raise LeverError(
                f"{method!r} fine-tunes a probed black box, and this is a {ours.kind} model."
            )
        frozen = method != "finetune-mt" and not train_backbone
        training = TrainingSet(data.fitted_to(model.schema), ours.backbone, frozen)
        schedule = finetuning.PUBLISHED.lasting(epochs)
        tuned: LeverModel
        if method == "evidence":
            tuned = fit_evidence(ours, training)
        elif method == "finetune-i":
            tuned = finetuning.finetune_i(ours, training, schedule, 1.0 if beta is None else beta)
        elif method == "finetune-mt":
            tuned = finetuning.finetune_mt(ours, training, schedule)
        elif method == "finetune-a":
            tuned = finetuning.finetune_a(training, schedule)
        else:
            tuned = finetuning.post_hoc_cbm(training, schedule, method.endswith("residual"))
        tuned.schema = model.schema
        return tuned.to(reference_tensor(model)).eval().requires_grad_(False)
