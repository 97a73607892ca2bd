"""`erase`: makes a model that no longer relies on some concepts."""

import logging
from collections.abc import Sequence

from conceptlever.core.arguments import as_list
from conceptlever.core.errors import LeverError, listed, unknown_name
from conceptlever.data.concept_data import ConceptData
from conceptlever.fitting.marks import find_mark
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.methods.recipes.erasing import (
    check_erasable,
    dealt_loss,
    erased_concepts,
    group_loss,
    train_without_marks,
)
from conceptlever.methods.refitting import refit
from conceptlever.methods.tune import tune
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.reliance.group_changes import GroupChanges, GroupFigures
from conceptlever.models.base import LeverModel, require_lever
from conceptlever.models.kinds.erased import ErasedModel
from conceptlever.runtime.devices import Device, reference_tensor, using_device
from conceptlever.runtime.isolation import isolated, working_copy
from conceptlever.runtime.processes import on_all_ranks
from conceptlever.runtime.progress import print_safely


@on_all_ranks()
def erase(
    model: LeverModel,
    data: ConceptData,
    concepts: str | Sequence[str],
    *,
    train_backbone: bool = True,
    seed: int = 0,
    show: bool = True,
    device: Device = None,
) -> LeverModel:
    """A new model that does not rely on these concepts, such as a ruler in the picture.

    They are erased from the features by LEACE within classes, and the later layers are trained
    with the groups of class and value weighted equally. The new model still reads them, but no
    edit of them moves the class. A tuned model is tuned again, with the same bound.

    Args:
        concepts: Their names. Each needs 10 training rows in which it has another value than is
            usual in their class.
        train_backbone: If a concept shows at a fixed place in the inputs, as a stamp or a table's
            column does, also try training the whole network with that mark dealt out at random.
            Validation rows choose between the two results.
        show: End by printing the groups' accuracies before and after, on validation rows. They
            are kept as the new model's `before_after` in any case.
        device: Where to work. The result comes back on the device of `model`.
    """
    require_lever(model)
    names = _checked_names(model, concepts)
    data = data.aligned_to(model.schema)
    if not (len(data.rows("train")) and len(data.rows("val"))):
        raise LeverError("Erasing needs both training and validation rows with a class.")
    with using_device(device), isolated(seed):
        erased, held_out, marked = _erased(model.untuned, data, names, train_backbone)
        erased.method, erased.history = model.method, None
        if model.untuned is not model:
            bound = getattr(model, "max_influence", None)
            erased = tune(erased, data, max_influence=bound, seed=seed, device=device)
        before, after = (
            GroupFigures.of(Evaluation.of(one, data, "val"), erased.erased)
            for one in (model, erased)
        )
    erased.before_after = changes = GroupChanges(before, after, held_out, marked)
    if show:
        print_safely(str(changes))
    else:
        for warning in changes.warnings:
            logging.getLogger(__name__).warning(warning)
    return erased.to(reference_tensor(model)).eval().requires_grad_(False)


def _checked_names(model: LeverModel, concepts: str | Sequence[str]) -> list[str]:
    names, known = as_list(concepts), model.concept_set.by_name
    if not names:
        raise LeverError("Name at least one concept to erase.")
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise unknown_name("concept", name, known)
    if not set(known) - {*names, *model.erased} and model.untuned.head_takes_concepts:
        raise LeverError(
            f"The model's head takes only {listed(known)}. Without them it has nothing to decide "
            "by. Train a black box, and erase them from that."
        )
    return list(dict.fromkeys(names))


def _erased(
    base: LeverModel, data: ConceptData, names: list[str], train_backbone: bool
) -> tuple[LeverModel, bool, tuple[str, ...]]:
    """The erased copy, whether validation rows were held out, and the marks trained without."""

    def unfitted(frozen: bool) -> tuple[ErasedModel, TrainingSet]:
        ours = working_copy(base)
        new = ErasedModel.around(ours, names).to(reference_tensor(ours))
        rows = TrainingSet(data, new.backbone, frozen, augment=False, resumable=False)
        return new.eval().requires_grad_(False), rows

    plain, training = unfitted(frozen=True)
    concepts = erased_concepts(plain)
    check_erasable(concepts, training)
    held_out = len(training.fit_positions) == len(training.train)
    refit(plain, training)
    found = [find_mark(c, training.sample()) for c in concepts] if train_backbone else []
    if marks := [mark for mark in found if mark]:
        retrained, its_training = unfitted(frozen=False)
        train_without_marks(retrained, its_training, marks)
        refit(retrained, its_training)
        with_marks, without = (
            group_loss(one, rows) + dealt_loss(one, its_training, marks)
            for one, rows in ((plain, training), (retrained, its_training))
        )
        if without < with_marks:
            return retrained, held_out, tuple(mark.concept.name for mark in marks)
    return plain, held_out, ()
