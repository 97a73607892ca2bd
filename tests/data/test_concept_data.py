import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from toys import CLASSES, NAMES, toy_data, toy_tensors

import conceptlever as cl
from conceptlever.data.inputs.text import TextInputs
from conceptlever.data.splits import DEFAULT_SPLIT_NOTE, assign_splits


def test_the_default_split_is_stratified(data):
    for label in range(3):
        of_class = data.split[data.labels.numpy() == label]
        for split, share in (("train", 0.6), ("val", 0.2), ("test", 0.2)):
            assert abs((of_class == split).sum() - share * len(of_class)) <= 1.5


def test_validation_rows_come_from_training_rows_only():
    split = assign_splits(["Train"] * 50 + ["test"] * 10, np.zeros(60, dtype=int))
    assert [(split[:50] == name).sum() for name in ("train", "val")] == [40, 10]
    assert set(split[50:]) == {"test"}


def test_another_order_of_concepts_and_classes_is_matched_by_name(data):
    x, labels, concepts = toy_tensors()
    order = [5, 0, 3, 2, 4, 1]
    other = cl.ConceptData.from_tensors(
        x,
        2 - labels,
        concepts[:, order],
        concept_names=[NAMES[k] for k in order],
        class_names=CLASSES[::-1],
    ).aligned_to(data.schema)
    assert torch.equal(other.concepts, data.concepts)
    assert torch.equal(other.labels, data.labels)


def test_other_concepts_give_the_difference(data):
    other = toy_data(concept_names=["oval", *NAMES[1:]])
    with pytest.raises(cl.LeverError, match=r"model: 'round'.*data: 'oval'"):
        other.aligned_to(data.schema)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": torch.tensor([[0.0], [torch.nan]])}, "row 1 holds NaN"),
        ({"concepts": torch.tensor([[0.0], [7.0]])}, "is 7 in row 1"),
        ({"labels": [0, 0.5]}, "whole class indices"),
        ({"labels": [0, 1, 1]}, "same number of rows"),
        ({"split": ["train", "tset"]}, "Nearest: 'test'"),
        ({"concept_names": ["a", "b"]}, "2 names for 1"),
        ({"bounds": (2, 3)}, "range from 0 to 0"),
    ],
)
def test_bad_tensors_name_their_cause(changes, message):
    parts = {"x": torch.zeros(2, 1), "labels": [0, 1], "concepts": torch.zeros(2, 1)}
    with pytest.raises(cl.LeverError, match=message):
        cl.ConceptData.from_tensors(**parts | changes)


def test_the_digits_strokes_tell_every_class_apart_and_say_who_made_them():
    digits = cl.load_data("digits")
    assert len(digits) == 1797
    assert len(digits.concepts.unique(dim=0)) == 10
    assert digits.inputs.are_images
    assert "model-labelled" in " ".join(digits.notes)


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return zip(*toy_tensors(), strict=True)


def test_a_torch_dataset_gives_the_same_data_as_its_tensors(data):
    x, labels, concepts = toy_tensors()
    for dataset, given in [
        (torch.utils.data.TensorDataset(x, labels, concepts), None),
        (torch.utils.data.TensorDataset(x, labels), concepts),
        (Stream(), None),
    ]:
        made = cl.ConceptData.from_dataset(dataset, given, concept_names=NAMES, class_names=CLASSES)
        assert (made.schema, made.inputs.bounds) == (data.schema, data.inputs.bounds)
        assert torch.equal(made.inputs.take(torch.tensor([5, 2])), x[[5, 2]])
        assert torch.equal(made.concepts, data.concepts)
        assert made.split.tolist() == data.split.tolist()


def test_a_dataset_may_give_pictures_or_text():
    pictures = cl.ConceptData.from_dataset([(Image.new("L", (3, 2), 51), 0, [1])] * 2).inputs
    assert pictures.are_images
    torch.testing.assert_close(pictures.take(torch.tensor([1])), torch.full((1, 3, 2, 3), 0.2))
    texts = cl.ConceptData.from_dataset([("good", 1, [1]), ("bad", 0, [0])]).inputs
    assert (texts.are_text, texts.take(torch.tensor([1]))) == (True, ["bad"])
    assert texts.fingerprint() != TextInputs(("goodb", "ad")).fingerprint()


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"x": 1}, r"Item 1 must be \(input, class, concepts\)"),
        ((torch.zeros(3), 0), r"Item 1 has an input of shape \(3,\)"),
        ((torch.zeros(2), "cat"), "Item 1 needs .* class index"),
        ((torch.tensor([0, torch.nan]), 0), "row 1 holds NaN"),
    ],
)
def test_a_bad_item_is_named(second, message):
    with pytest.raises(cl.LeverError, match=message):
        cl.ConceptData.from_dataset([(torch.zeros(2), 0), second])


def test_corrections_replace_only_the_concepts_that_they_set():
    nan, names = torch.nan, ["a", "hue=r", "hue=g", "hue=b"]
    labels = torch.tensor([[1, 1, 0, 0], [nan, 1, 0, 0], [0, nan, nan, nan]])
    data = cl.ConceptData.from_tensors(torch.zeros(3, 1), [0, 1, 0], labels, concept_names=names)
    fixed = data.corrected(torch.tensor([[nan, nan, 1, nan], [0, nan, nan, nan], [nan] * 4]))
    expected = torch.tensor([[1, 0, 1, 0], [0, 1, 0, 0], [0, nan, nan, nan]])
    torch.testing.assert_close(fixed.concepts, expected, equal_nan=True)
    torch.testing.assert_close(data.concepts, labels, equal_nan=True)
    assert fixed.notes == (DEFAULT_SPLIT_NOTE, "Corrections replace 2 concept labels in 2 rows.")


def test_shuffled_data_frames_are_read_by_position():
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0], "y": [0, 1]}, index=[7, 0])
    data = cl.ConceptData.from_tensors(frame[["a", "b"]], frame["y"], frame[["y"]])
    assert data.inputs.take(torch.arange(2)).tolist() == [[1, 3], [2, 4]]
    assert (data.labels.tolist(), data.concepts.tolist()) == ([0, 1], [[0], [1]])
    with pytest.raises(cl.LeverError, match="labels must be an array of numbers"):
        cl.ConceptData.from_tensors(frame[["a"]], ["cat", "dog"], frame[["y"]])
