"""`ConceptData`: inputs, classes and concept labels, row by row."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from conceptlever.core.arguments import as_list, as_tensor
from conceptlever.core.concepts import ConceptSet
from conceptlever.core.edits import Edits, as_edit_tensor, checked_probabilities, from_given_columns
from conceptlever.core.errors import LeverError, listed
from conceptlever.core.schema import Schema
from conceptlever.data.case_keys import case_keys
from conceptlever.data.drawn_splits import EarlierSplit, draw_splits, inputs_digest
from conceptlever.data.image_levels import at_level_of, level_option
from conceptlever.data.input_keys import input_keys, repeats_by_chance
from conceptlever.data.inputs.base import Inputs, TensorInputs
from conceptlever.data.inputs.text import TextInputs
from conceptlever.data.inputs.torch_datasets import DatasetInputs, indexable, scan_items
from conceptlever.data.limits import MOST_CONCEPTS, check_limit
from conceptlever.data.matching import matched_concepts, positions_in
from conceptlever.data.splits import (
    DEFAULT_SPLIT_NOTE,
    SPLITS,
    assign_splits,
    canonical_split,
    split_digest,
)
from conceptlever.runtime.blocks import BLOCK_ROWS

UNLABELLED = -1
REVIEWED_NOTE = "A model has learnt from reviewed cases, so they are left out:"


@dataclass(frozen=True, eq=False, repr=False)
class ConceptData:
    """Rows of inputs, each with a class, concept labels and a split.

    Make one with `load_data`, `from_tensors` or `from_dataset`.

    Attributes:
        labels: N indices into `classes`; -1 where the class is unknown.
        concepts: N x K probabilities; NaN where the concept is unknown.
        split: N strings, each "train", "val" or "test".
        name: What reports call the data.
        notes: Sentences on how the data was understood, and who labelled it.
        options: The arguments of `load_data` that would read more such data.
        earlier_split: Where `split` was drawn, the one that `aligned_to` gives to older models.
    """

    inputs: Inputs
    labels: Tensor
    concepts: Tensor
    split: np.ndarray
    concept_set: ConceptSet
    classes: tuple[str, ...]
    name: str = "tensors"
    notes: tuple[str, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    earlier_split: EarlierSplit | None = None

    @classmethod
    def from_tensors(
        cls,
        x: Tensor | np.ndarray | Sequence[str],
        labels: Tensor | np.ndarray | Sequence[int],
        concepts: Tensor | np.ndarray,
        *,
        concept_names: Sequence[str] | None = None,
        class_names: Sequence[str] | None = None,
        split: Sequence[str] | np.ndarray | None = None,
        bounds: tuple[float, float] | None = None,
    ) -> "ConceptData":
        """Wrap data that lies in memory.

        Args:
            x: N inputs, not normalised. Images are N x C x H x W, in [0, 1]. Text is a list of
                strings.
            labels: N class indices, counted from 0.
            concepts: N x K probabilities, usually 0 or 1. NaN is unknown.
            concept_names: One for each column. Columns named `colour=red`, `colour=blue`, ...
                form one categorical concept. One with two values needs only one column,
                `size=small`, and is kept as one.
            split: "train", "val" or "test" for each row. By default 60/20/20 within each class,
                with equal inputs in one split.
            bounds: The range that inputs can take. By default [0, 1] for images, else the range
                seen.
        """
        inputs = _as_inputs(x, bounds)
        classes, values = _numbers(labels, "labels"), _numbers(concepts, "concepts").float()
        if classes.ndim != 1 or values.ndim != 2:
            raise LeverError(
                "Expected labels N and concepts N x K, but the shapes are "
                f"{tuple(classes.shape)} and {tuple(values.shape)}."
            )
        check_limit("The data", values.shape[1], "concept columns", MOST_CONCEPTS)
        counts = {"inputs": len(inputs), "labels": len(classes), "concepts": len(values)}
        counts |= {} if split is None else {"split": len(split)}
        if len(set(counts.values())) > 1 or not len(inputs):
            raise LeverError(f"All parts need the same number of rows, at least one: {counts}.")
        if concept_names is None:
            concept_names = [f"concept {k}" for k in range(values.shape[1])]
        if len(concept_names) != values.shape[1]:
            raise LeverError(f"{len(concept_names)} names for {values.shape[1]} concept columns.")
        concept_set = ConceptSet.from_columns([str(name) for name in concept_names]).compact()
        if concept_set.given_columns:
            values = from_given_columns(values, concept_set)
        values = checked_probabilities(values, concept_set)
        classes, names = _checked_classes(classes, class_names)
        return cls(
            inputs,
            classes,
            concept_set.complete(values, values.new_ones(1, values.shape[1])),
            np.full(len(classes), "train"),
            concept_set,
            names,
        )._with_splits(split)

    @classmethod
    def from_dataset(
        cls, dataset: Any, concepts: Tensor | np.ndarray | None = None, **arguments: Any
    ) -> "ConceptData":
        """Wrap a torch `Dataset`. It is read through once, and again as inputs are needed.

        Args:
            dataset: Its items are (input, class, concepts), or (input, class). An input is a
                raw tensor or array, a PIL image or a string, and the same at every reading.
            concepts: N x K probabilities, in place of those in the items.
            arguments: The keyword arguments of `from_tensors`.
        """
        items = indexable(dataset)
        x, labels, own, keys = scan_items(items)
        data = cls.from_tensors(x, labels, own if concepts is None else concepts, **arguments)
        if not data.inputs.are_text:
            stated = data.inputs.stated_bounds
            inputs = DatasetInputs(items, data.inputs.bounds, item_keys=keys, stated_bounds=stated)
            data = replace(data, inputs=inputs)._with_splits(arguments.get("split"))
        return replace(data, name=type(dataset).__name__)

    def _with_splits(self, given: Sequence[str] | np.ndarray | None) -> "ConceptData":
        labels, keys = self.labels.numpy(), input_keys(self.inputs)
        split = draw_splits(given, labels, keys, discrete=repeats_by_chance(self.inputs))
        return replace(
            self,
            split=split,
            notes=(DEFAULT_SPLIT_NOTE,) if given is None else (),
            earlier_split=EarlierSplit(assign_splits(given, labels), split_digest(split)),
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return (
            f"ConceptData({self.name!r}: {len(self)} rows, {len(self.classes)} classes, "
            f"{len(self.concept_set)} concepts)"
        )

    @property
    def concept_names(self) -> list[str]:
        """One name for each column of `concepts`."""
        return self.concept_set.column_names

    @property
    def schema(self) -> Schema:
        inputs, split = self.inputs, split_digest(self.split)
        steps = inputs.preprocessing.to_json() if inputs.preprocessing else None
        drawn = self.earlier_split is not None and self.earlier_split.replaces == split
        return Schema(
            self.concept_set,
            self.classes,
            inputs.shape,
            inputs.columns,
            self.options | level_option(inputs),
            split,
            input_coding=inputs.coding,
            preprocessing=steps,
            split_rule="content" if drawn and DEFAULT_SPLIT_NOTE in self.notes else "given",
            test_inputs=inputs_digest(input_keys(inputs)[self.split == "test"]),
        )

    def rows(self, *splits: str) -> Tensor:
        """The indices of the rows in these splits whose class is known."""
        names = [canonical_split(str(name)) for part in splits for name in as_list(part)]
        if not names:
            raise LeverError(f"Name at least one split: {listed(SPLITS)}.")
        return (torch.from_numpy(np.isin(self.split, names)) & (self.labels >= 0)).nonzero()[:, 0]

    def corrected(self, edits: Edits) -> "ConceptData":
        """The same rows, where each concept that `edits` sets replaces its label.

        Args:
            edits: N x K probabilities, with NaN for "keep the label".
        """
        given = as_edit_tensor(edits, self.concept_set, len(self)).detach().to(self.concepts)
        given = self.concept_set.complete(given, self.concepts)
        chosen = self.concept_set.known(given)
        note = (
            f"Corrections replace {int(chosen.sum())} concept labels in "
            f"{int(chosen.any(1).sum())} rows."
        )
        concepts = torch.where(given.isnan(), self.concepts, given)
        return replace(self, concepts=concepts, notes=(*self.notes, note))

    def aligned_to(self, schema: Schema) -> "ConceptData":
        """The same rows in a model's order of concepts and classes, with its resize and crop.

        A model of an earlier release also gets the split that it was trained on. Test and
        validation rows that the model was given in `learn` lose their class, and so are not scored.
        """
        concepts = matched_concepts(self.concepts, self.concept_set, schema.concepts)
        order = positions_in(self.classes, schema.classes, "classes")
        inputs, all_notes = at_level_of(schema, self.inputs, self.notes)
        inputs = inputs.for_model(schema)
        notes = (note for note in all_notes if note not in self.inputs.coding_notes)
        aligned = replace(
            self,
            inputs=inputs,
            split=_split_for(schema, self),
            notes=(*notes, *inputs.coding_notes),
            labels=torch.tensor([*order, UNLABELLED])[self.labels],
            concepts=concepts,
            concept_set=schema.concepts,
            classes=schema.classes,
        )
        return without_reviewed(aligned, schema)


def _split_for(schema: Schema, data: ConceptData) -> np.ndarray:
    earlier = data.earlier_split
    return earlier.split if earlier and earlier.is_wanted(schema, data.split) else data.split


def without_reviewed(data: ConceptData, schema: Schema) -> ConceptData:
    """The data, in which the test and validation rows that `learn` was given have no class."""
    if not schema.reviewed_inputs:
        return data
    learnt = np.array([int(key, 16) for key in schema.reviewed_inputs], np.uint64)
    hidden = np.isin(case_keys(data.inputs.for_model(schema)), learnt)
    splits = _split_for(schema, data)
    hidden &= (splits != "train") & (data.labels.numpy() >= 0)
    if not hidden.any():
        return data
    test, val = ((splits[hidden] == split).sum() for split in ("test", "val"))
    note = (
        f"{REVIEWED_NOTE} {test:,} test rows and {val:,} validation rows. Reviewed cases tend "
        "to be the hard ones, so scores on the others can flatter any model."
    )
    logging.getLogger(__name__).warning("%s", note)
    labels = data.labels.masked_fill(torch.from_numpy(hidden), UNLABELLED)
    return replace(data, labels=labels, notes=(*data.notes, note))


def _as_inputs(x: Any, bounds: tuple[float, float] | None) -> Inputs:
    # Iterating over a DataFrame gives its column names, which would be mistaken for texts.
    if getattr(x, "ndim", 1) == 1 and any(isinstance(item, str) for item in x):
        if isinstance(x, str) or not all(isinstance(item, str) for item in x):
            raise LeverError("Text inputs must be a list with a string for each row.")
        return TextInputs(tuple(map(str, x)))
    x = _numbers(x, "inputs")
    if x.ndim < 2:
        raise LeverError(f"Expected inputs N x ..., but the shape is {tuple(x.shape)}.")
    if bounds is not None:
        ends = _numbers(bounds, "bounds")
        if ends.shape != (2,):
            raise LeverError(f"The bounds must be two numbers, low and high, not {bounds!r}.")
        low, high = map(float, bounds)
        bounds = low, high
    return TensorInputs(x.float() if x.is_floating_point() else x, bounds)


def _numbers(given: Any, what: str) -> Tensor:
    return as_tensor(given, what).detach().cpu()


def _checked_classes(labels: Tensor, names: Sequence[str] | None) -> tuple[Tensor, tuple[str, ...]]:
    if (labels != labels.long()).any() or labels.min() < UNLABELLED:
        raise LeverError("Labels must be whole class indices from 0, or -1 for unknown.")
    count = int(labels.max()) + 1
    if names is not None and (len(names) < count or len(set(names)) < len(names)):
        raise LeverError(f"The labels need {count} different class names, but got {listed(names)}.")
    return labels.long(), tuple(map(str, range(count) if names is None else names))


def any_known(concepts: Tensor) -> Tensor:
    """For each row, whether any of its concepts is not NaN."""
    return ~torch.cat([block.isnan().all(1) for block in concepts.split(BLOCK_ROWS)])
