"""`learn`: makes a model better from the cases that an expert has reviewed."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from conceptlever.core.edits import Edits
from conceptlever.core.errors import LeverError
from conceptlever.data.concept_data import UNLABELLED, ConceptData
from conceptlever.data.splits import SPLITS
from conceptlever.fitting.probes import FEWEST_ROWS
from conceptlever.fitting.schedule import Schedule
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.interventions.corrections import corrected_logits
from conceptlever.methods.further_training import further_loss, train_further
from conceptlever.methods.learning.cases import Overlap, ReviewedCases, with_training_rows
from conceptlever.methods.learning.old_cases import OldCasesCheck
from conceptlever.methods.learning.summary import Learnt, Scores
from conceptlever.methods.recipes.evidence import fit_evidence
from conceptlever.methods.refitting import refit
from conceptlever.models.base import LeverModel, require_lever
from conceptlever.models.encoding import Encoder
from conceptlever.runtime.devices import Device, reference_tensor, using_device
from conceptlever.runtime.isolation import isolated, working_copy
from conceptlever.runtime.processes import on_all_ranks
from conceptlever.runtime.progress import print_safely

# 200 steps. More of them, or larger ones, make a network overconfident on rows it knows by heart.
SCHEDULE = Schedule(epochs=4, learning_rate=3e-4, warmup=0.25)
# A corrected prediction of at least this probability serves as a case's class.
SURE = 0.9
# The reviewed cases fill this share of each batch. Fewer than `ENOUGH_CASES` fill less of it.
REVIEWED_SHARE, ENOUGH_CASES = 0.3, 100


@on_all_ranks()
def learn(
    model: LeverModel,
    data: ConceptData,
    x: Any,
    edits: Edits | None,
    labels: Any = None,
    *,
    train_backbone: bool | None = None,
    seed: int = 0,
    show: bool = True,
    device: Device = None,
) -> LeverModel:
    """A new model that has learnt from reviewed cases, together with the data's training rows.

    A case's answers become its concept labels. If the accuracy on the validation rows falls by
    more than a point, only a part of the change is kept. Reviewed cases that are test or
    validation rows are left out of all later scores of the new model.

    Args:
        data: What the model was made from.
        x: The reviewed cases, in any form that `predict` takes.
        edits: The expert's answers, as for `predict`; None if there are only classes.
        labels: For each case, the expert's class: a name, an index, or None where it is unknown.
            Without one, the corrected prediction serves if its probability is 90% or more.
        train_backbone: Train the backbone's last block too. By default only in a network of up to
            a million weights, and in a wrapped model, whose backbone reads the concepts.
        show: End by printing how the cases were used, and the validation rows' scores before and
            after. All that is also kept as the new model's `before_after`.
        device: Where to work. The result comes back on the device of `model`.
    """
    require_lever(model)
    if not isinstance(data, ConceptData):
        raise LeverError("learn needs the model's own data first: learn(model, data, x, edits).")
    given = ReviewedCases.checked(model, x, edits, labels)
    reviewed, data = given.subset(given.informative), data.aligned_to(model.schema)
    overlap = Overlap.of(reviewed, data)
    old = replace(data, labels=data.labels.masked_fill(overlap.rows, UNLABELLED))
    if not (len(old.rows("train")) and len(old.rows("val"))):
        raise LeverError(
            "Learning needs training and validation rows with a class that are not among the "
            "reviewed cases: the first keep what the model knows, and the others check that."
        )
    if train_backbone is None:
        reads_in_backbone = model.untuned.head_takes_concepts and model.backbone.cut is not None
        train_backbone = reads_in_backbone or not model.backbone.is_large
    with using_device(device), isolated(seed):
        before, new = Scores.on_validation_rows(model, old), working_copy(model)
        known = TrainingSet(old, new.backbone, frozen=True, resumable=False).sample()
        labelled = overlap.with_labels_of(data, reviewed)
        cases, has_class = _completed(new, known, labelled)
        kept = _train(new, known, cases, has_class, train_backbone)
        after = Scores.on_validation_rows(new, old)
    keys = tuple(sorted({*model.schema.reviewed_inputs, *overlap.keys}))
    for part in new.modules():  # `untuned` and `erase` go on from the base model
        if isinstance(part, LeverModel) and part.backbone is new.backbone:
            part.schema = replace(model.schema, reviewed_inputs=keys)
    uses = {
        "expert's class": reviewed.labels >= 0,
        "data's class": labelled.labels != reviewed.labels,
        "corrected prediction": has_class & (labelled.labels < 0),
        "concepts only": ~has_class,
        "not used": ~given.informative,
    }
    counts = {use: int(mask.sum()) for use, mask in uses.items()}
    data_rows = {split: int((data.split[overlap.rows.numpy()] == split).sum()) for split in SPLITS}
    new.history, new.before_after = None, Learnt(before, after, counts, data_rows, kept)
    if show:
        print_safely(str(new.before_after))
    return new.to(reference_tensor(model))


def _completed(
    model: LeverModel, known: TrainingSet, cases: ReviewedCases
) -> tuple[ReviewedCases, Tensor]:
    """The cases with a class for each, and which of the classes are given or sure."""
    missing = cases.labels < 0
    # Only a tuned model's corrected predictions are calibrated, and gain all that answers can give.
    judge = fit_evidence(model, known) if missing.any() and model.untuned is model else model
    with torch.no_grad():
        state = Encoder(judge, cases.inputs).state()
        answers = cases.answers.to(reference_tensor(model))
        answers = model.concept_set.complete(answers, judge.read(state))
        confidence, predicted = corrected_logits(judge, state, answers).softmax(1).cpu().max(1)
    labels, has_class = predicted.where(missing, cases.labels), ~missing | (confidence >= SURE)
    return ReviewedCases(cases.inputs, answers.cpu().float(), labels), has_class


def _train(
    model: LeverModel,
    known: TrainingSet,
    cases: ReviewedCases,
    has_class: Tensor,
    train_backbone: bool,
) -> float:
    """Train `model` in place. Returns the share of the change that was kept."""
    old_rows, count = len(known.train), len(has_class)
    training = TrainingSet(
        with_training_rows(known.data, cases), model.backbone, not train_backbone, resumable=False
    )
    # Else a probe that was fitted to the validation rows' labels would get only the reviewed ones.
    training.pools_concept_labels = len(known.with_concept_labels(known.train)) < FEWEST_ROWS
    share = REVIEWED_SHARE * min(1, math.sqrt(count / ENOUGH_CASES))
    weights, class_weights = torch.ones(2, len(training.rows))
    weights[training.train[old_rows:]] = max(1.0, share / (1 - share) * old_rows / count)
    class_weights[training.train[old_rows:]] = has_class.float()
    loss = partial(further_loss, class_weights=class_weights.to(reference_tensor(model)))
    check = OldCasesCheck(model.untuned, training)
    train_further(model, training, weights, loss=loss, schedule=SCHEDULE)
    kept = check.keep_harmless_share()
    refit(model, training)
    return kept
