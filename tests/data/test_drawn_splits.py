"""The split that is drawn where none is given, and what an audit says about splits."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from toys import CLASSES, NAMES, blank_network, toy_tensors, write_image_table

import conceptlever as cl
from conceptlever.auditing.sections.split_checks import split_findings
from conceptlever.data.splits import split_digest
from conceptlever.metrics.evaluation import Evaluation

RELEASED = Path(__file__).parents[1] / "released"


def tensors(x, labels, split=None):
    return cl.ConceptData.from_tensors(x, labels, np.zeros((len(x), 1)), split=split)


def table(x, labels):
    return cl.load_data(pd.DataFrame(x).assign(label=labels), inputs=range(x.shape[1]))


def texts(x, labels):
    return tensors([str(row) for row in x], labels)


def dataset(x, labels):
    return cl.ConceptData.from_dataset(list(zip(x, labels, strict=True)), np.zeros((len(x), 1)))


def sample(rows):
    random = np.random.default_rng(0)
    return random.normal(size=(rows, 3)).round(4), random.integers(3, size=rows)


def toy(rows, split=None):
    parts = (part[rows] for part in toy_tensors())
    return cl.ConceptData.from_tensors(
        *parts, concept_names=NAMES, class_names=CLASSES, split=split
    )


def found(model, data):
    return {f.id: f.severity for f in split_findings(Evaluation.of(model, data))}


@pytest.mark.parametrize("read", [tensors, table, texts, dataset])
def test_copies_stay_together_in_any_order(read):
    x, labels = sample(60)
    rows = np.random.default_rng(1).permutation(np.arange(240) % 60)
    split = read(x, labels).split
    assert read(x[rows], labels[rows]).split.tolist() == split[rows].tolist()
    assert abs((split == "test").sum() - 12) <= 1


def test_copied_files_stay_together(tmp_path):
    frame = pd.read_csv(write_image_table(tmp_path, rows=20))
    for name, label in zip(frame["path"], frame["label"], strict=True):
        (tmp_path / "all" / label).mkdir(parents=True, exist_ok=True)
        for copy in "ab":
            shutil.copy(tmp_path / name, tmp_path / "all" / label / f"{name[:-4]}{copy}.png")
    folders = cl.load_data(tmp_path / "all")
    listed = pd.DataFrame({"path": map(str, folders.inputs.paths), "label": folders.labels})
    for split in (folders.split, cl.load_data(listed).split):
        assert split[::2].tolist() == split[1::2].tolist()
        assert (split == "test").sum() == 8


def test_a_copy_joins_two_patients():
    x, labels = sample(120)
    x[2::6] = x[:-2:6]  # the first rows of patients 0 and 1, 3 and 4, ...
    frame = pd.DataFrame(x).assign(label=labels, patient=np.arange(120) // 2)
    split = cl.load_data(frame, inputs=range(3), split_by="patient").split.reshape(20, 6)
    assert (split[:, :4] == split[:, :1]).all()
    assert set(split[:, 0]) == {"train", "val", "test"}


def test_one_changed_row_makes_no_training_row_a_test_row():
    x, labels = sample(90)
    before = tensors(x, labels).split
    for row in range(90):
        others, relabelled = np.arange(90) != row, labels.copy()
        relabelled[row] = (labels[row] + 1) % 3
        for after, most in (
            (tensors(x[others], labels[others]).split, 2),
            (tensors(x, relabelled).split[others], 4),
        ):
            moves = [{a, b} for a, b in zip(before[others], after, strict=True) if a != b]
            assert len(moves) <= most
            assert {"train", "test"} not in moves


def test_a_class_of_three_rows_is_in_every_split():
    x, labels = sample(50)
    labels[:3] = 3
    assert set(tensors(x, labels).split[:3]) == {"train", "val", "test"}


@pytest.mark.parametrize("read", [tensors, table])
def test_a_few_discrete_values_still_give_a_usable_split(read):
    x = np.random.default_rng(0).integers(2, size=(200, 3))
    data = read(x.astype(float), x.all(1).astype(int))
    for label in (0, 1):
        of_class = data.split[data.labels == label]
        assert abs((of_class == "test").sum() - len(of_class) / 5) <= 1


@pytest.mark.parametrize(
    ("copies", "severity"), [(0, None), (1, "note"), (9, "warning"), (60, "serious")]
)
def test_an_overlap_in_a_given_split_is_a_finding(made, copies, severity):
    rows = torch.cat([torch.arange(900), torch.arange(copies)])
    data = toy(rows, ["train"] * 500 + ["val"] * 100 + ["test"] * (300 + copies))
    assert found(made("cbm"), data).get("split-overlap") == severity


def test_an_overlap_by_chance_is_a_note(made):
    x, labels, concepts = toy_tensors()
    x = torch.cat([concepts, torch.zeros(900, 2)], dim=1)
    data = cl.ConceptData.from_tensors(
        x, labels, concepts, concept_names=NAMES, class_names=CLASSES
    )
    assert found(made("cbm"), data)["split-overlap"] == "note"


def test_other_test_rows_than_the_model_had_are_a_finding(made, data):
    model, backwards = made("cbm"), torch.arange(900).flip(0)
    assert found(model, data) == found(model, toy(backwards)) == {}
    # The same positions are test rows, but they hold other inputs.
    assert found(model, toy(backwards, data.split)) == {"split-unverified": "warning"}
    assert found(model, toy(torch.arange(800))) == {"split-differs": "warning"}


def test_saved_models_keep_their_split(data):
    network = torch.nn.Sequential(blank_network(), torch.nn.Softmax(1))
    softmax = cl.load(RELEASED / "format-2/softmax", network=network)
    for model in (softmax, cl.load(RELEASED / "format-1/sequential")):
        split = data.aligned_to(model.schema).split
        assert split_digest(split) == softmax.schema.split != data.schema.split
        assert found(model, data) == {"split-earlier": "note"}
    own = replace(data, split=data.split[::-1])
    assert own.aligned_to(softmax.schema).split is own.split


def test_saved_models_of_tables_keep_their_split(tmp_path):
    rows = pd.DataFrame({"age": [20, None, 60, 80] * 10, "site": list("abcab") * 8})
    rows = rows.assign(label=["young", "young", "old", "old"] * 10, grey=[0, 0, 1, 1] * 10)
    for name, data in {
        "table": cl.load_data(rows, inputs=["age", "site"]),
        "images": cl.load_data(write_image_table(tmp_path)),
    }.items():
        schema = cl.load(RELEASED / "format-2" / name).schema
        assert split_digest(data.aligned_to(schema).split) == schema.split != data.schema.split


def test_the_digits_keep_their_published_split():
    digits = cl.load_data("digits")
    assert digits.schema.split == "664fef63b0506012"
