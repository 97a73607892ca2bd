"""Turns reviewed cases into training rows."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from conceptlever.core.arguments import as_list
from conceptlever.core.edits import Edits, as_edit_tensor
from conceptlever.core.errors import LeverError, argument, listed, unknown_name
from conceptlever.data.case_keys import case_keys, comparable_keys
from conceptlever.data.concept_data import UNLABELLED, ConceptData, any_known
from conceptlever.data.input_keys import repeats_by_chance
from conceptlever.data.inputs.base import Inputs, TensorInputs, is_image_shape
from conceptlever.data.inputs.images import GivenImages
from conceptlever.data.inputs.selection import Selection
from conceptlever.data.inputs.text import TextInputs
from conceptlever.data.tables.columns import folded
from conceptlever.models.base import LeverModel


@dataclass(frozen=True)
class ReviewedCases:
    """N inputs, with their answers (N x K, NaN for none) and their classes (-1 for unknown)."""

    inputs: Selection
    answers: Tensor
    labels: Tensor

    @classmethod
    def checked(
        cls, model: LeverModel, x: Any, edits: Edits | None, labels: Any
    ) -> "ReviewedCases":
        """From the arguments of `learn`."""
        inputs = _as_inputs(model, x)
        if not (count := len(inputs)):
            raise LeverError("There is no reviewed case to learn from.")
        answers = as_edit_tensor({} if edits is None else edits, model.concept_set, count)
        classes = class_indices([None] * count if labels is None else labels, model.classes)
        if len(classes) != count:
            raise LeverError(f"{argument('labels')} has {len(classes)} classes for {count} cases.")
        cases = cls(Selection.joined(inputs), answers.detach().cpu().float(), classes)
        if not cases.informative.any():
            raise LeverError("No case has an answer or a class, so there is nothing to learn from.")
        return cases

    @property
    def informative(self) -> Tensor:
        """Which cases have an answer or a class."""
        return any_known(self.answers) | (self.labels >= 0)

    def subset(self, chosen: Tensor) -> "ReviewedCases":
        inputs = self.inputs.subset(chosen.nonzero()[:, 0])
        return ReviewedCases(inputs, self.answers[chosen], self.labels[chosen])


@dataclass(frozen=True)
class Overlap:
    """Where reviewed cases are rows of the data.

    Attributes:
        row_of: For each case, such a row, or -1.
        rows: For each row of the data, whether it is a reviewed case.
        keys: By which other data can be searched for these cases.
    """

    row_of: Tensor
    rows: Tensor
    keys: tuple[str, ...]

    @classmethod
    def of(cls, cases: ReviewedCases, data: ConceptData) -> "Overlap":
        if repeats_by_chance(data.inputs):
            logging.getLogger(__name__).warning(
                "The inputs take so few values that equal rows need not be the same case. So the "
                "reviewed cases all count as new. If some are test rows, audit on other rows."
            )
            return cls(
                torch.full_like(cases.labels, -1), torch.zeros(len(data), dtype=torch.bool), ()
            )
        ours, theirs = comparable_keys(cases.inputs, data.inputs)
        rows = np.isin(theirs, ours)
        row_by_key = dict(zip(theirs[rows].tolist(), np.flatnonzero(rows).tolist(), strict=True))
        keys = {*case_keys(cases.inputs).tolist(), *case_keys(data.inputs)[rows].tolist()}
        return cls(
            torch.tensor([row_by_key.get(key, -1) for key in ours.tolist()]),
            torch.from_numpy(rows),
            tuple(f"{key:016x}" for key in keys),
        )

    def with_labels_of(self, data: ConceptData, cases: ReviewedCases) -> ReviewedCases:
        """The data's labels fill in what the expert left open. Those of test rows are not read."""
        known = (self.row_of >= 0) & torch.from_numpy(data.split[self.row_of.numpy()] != "test")
        concepts = data.concepts[self.row_of].where(known[:, None], torch.nan)
        labels = data.labels[self.row_of].where(known, UNLABELLED)
        # A categorical concept that is answered in part must not be mixed with its label.
        answered = data.concept_set.concept_totals(cases.answers.isfinite().float()) > 0
        return replace(
            cases,
            answers=cases.answers.where(answered, concepts),
            labels=cases.labels.where(cases.labels >= 0, labels),
        )


def with_training_rows(data: ConceptData, cases: ReviewedCases) -> ConceptData:
    """The data, followed by the cases."""
    return replace(
        data,
        inputs=Selection.joined(data.inputs, cases.inputs),
        labels=torch.cat([data.labels, cases.labels]),
        concepts=torch.cat([data.concepts, cases.answers]),
        split=np.append(data.split, ["train"] * len(cases.labels)),
        earlier_split=None,
    )


def class_indices(labels: Any, classes: tuple[str, ...]) -> Tensor:
    """Strings are names, and numbers are indices. None, NaN, "" and -1 are unknown."""
    by_name = {folded(name): at for at, name in enumerate(classes)}
    by_name |= {name: at for at, name in enumerate(classes)} | {"": UNLABELLED}

    def index(label: Any) -> int:
        if isinstance(label, str):
            if (found := by_name.get(label, by_name.get(folded(label)))) is None:
                raise unknown_name("class", label, classes)
            return found
        if pd.isna(label) is True:
            return UNLABELLED
        if not isinstance(label, int | float) or label not in range(-1, len(classes)):
            raise LeverError(
                f"{argument('labels')} takes a class's name as a string, or its index from 0 to "
                f"{len(classes) - 1}, but has {label!r}. The classes are {listed(classes)}."
            )
        return int(label)

    given = as_list(labels)
    indices = [index(label) for label in given]
    numbers = {at for label, at in zip(given, indices, strict=True) if not isinstance(label, str)}
    if any(by_name.get(str(at), at) != at for at in numbers):
        logging.getLogger(__name__).warning(
            "The numbers in %s are taken as indices into %s. For names, give strings.",
            *(argument("labels"), listed(classes)),
        )
    return torch.tensor(indices, dtype=torch.long)


def _as_inputs(model: LeverModel, x: Any) -> Inputs:
    """What `predict` takes. Image files are not decoded until they are needed."""
    if isinstance(x, Inputs):
        return x
    schema = model.schema
    if is_image_shape(schema.input_shape) and (images := GivenImages.from_argument(x, schema)):
        return images
    batch = model.checked_inputs(x)
    if not isinstance(batch, Tensor):
        return TextInputs(tuple(batch))
    return TensorInputs((batch.float() if batch.is_floating_point() else batch).detach().cpu())
