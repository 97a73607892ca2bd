"""An argument means the same in any container, and a name the same from any source."""

import logging

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from toys import CLASSES, NAMES, toy_tensors
from wrapped_toys import foreign_parts

import conceptlever as cl
from conceptlever.core.edits import as_edit_tensor
from conceptlever.data.tables.edit_table import read_edits


def backwards_series(items):
    return pd.Series(items, index=range(len(items))[::-1])


CONTAINERS = [tuple, np.array, pd.Index, backwards_series]


@pytest.fixture(params=CONTAINERS, ids=lambda container: container.__name__)
def held(request):
    return request.param


def test_data_takes_any_container(held, tmp_path):
    x, labels, concepts = toy_tensors(rows=9)
    split = ["train", "val", "test"] * 3
    data = cl.ConceptData.from_tensors(
        x[:, None, None].sigmoid(),
        held(labels.tolist()),
        pd.DataFrame(concepts.numpy()),
        concept_names=held(NAMES),
        class_names=held(CLASSES),
        split=held(split),
        bounds=held([0, 1]),
    )
    assert (data.concept_names, data.classes) == (NAMES, tuple(CLASSES))
    assert (data.labels.tolist(), data.split.tolist()) == (labels.tolist(), split)
    assert data.inputs.are_images
    assert data.rows(held(["train", "test"])).tolist() == [0, 2, 3, 5, 6, 8]

    (tmp_path / "t.csv").write_text("a,b,c,d,label\n" + "0.5,1.5,0,1,u\n2.5,3.5,1,0,v\n" * 5)
    names = {"inputs": ["a", "b"], "concepts": ["c", "d"], "classes": ["v", "u"]}
    table = cl.load_data(held([str(tmp_path / "t.csv")]), **{k: held(v) for k, v in names.items()})
    assert (table.concept_names, table.classes) == (["c", "d"], ("v", "u"))


def test_models_and_attacks_take_any_container(held, made, data, held_out):
    model, x, labels = made("cbm"), held_out[0][:6], held_out[1][:6]
    wrapped = cl.wrap(*foreign_parts(), data, concept_names=held(NAMES))
    assert wrapped.concept_names == NAMES

    values = ["red", "blue", "green", "red", "red", "blue"]
    expected = model.predict(x, {"colour": values}).logits
    assert torch.equal(model.predict(x, {"colour": held(values)}).logits, expected)
    frames = pd.DataFrame(x.numpy()), pd.DataFrame({"colour": values})
    torch.testing.assert_close(model.predict(*frames).logits, expected)

    def distance(container):
        costs = pd.Series({"large": 2.0})
        access = cl.Access(container(["round", "colour"]), container(["round", "large"]), costs)
        aims = container([0, 1, 2, 2, 1, 1])
        return cl.concept_distance(model, model.encode(x), aims, access=access).distance

    def change(container):
        classes, bounds = container(labels.tolist()), container([-9.0, 9.0])
        return cl.smallest_input_change(model, x, classes, bounds=bounds, effort=10).distance

    assert torch.equal(distance(held), distance(list))
    assert torch.equal(change(held), change(list))


def test_shares_and_normalisation_may_be_arrays(made, data, held_out):
    curve = cl.correction_curve(made("cbm"), data, shares=np.linspace(0, 1, 3))
    assert curve["share"].tolist() == [0, 0.5, 1]
    model = cl.wrap(*foreign_parts(), data, normalise=np.array([[0.0] * 8, [2.0] * 8]))
    assert model.backbone.normalise.scale.tolist() == [2] * 8


def test_a_split_may_be_spelt_as_in_a_table(data):
    assert data.rows("validation").tolist() == data.rows("val").tolist() != []
    with pytest.raises(cl.LeverError, match="Unknown split 'tset'"):
        data.rows("tset")


def graded(values=("1", "2")):
    names = [f"grade={value}" for value in values]
    return cl.ConceptData.from_tensors(torch.eye(2), [0, 1], torch.eye(2), concept_names=names)


@pytest.mark.parametrize(
    ("edit", "expected", "warns"),
    [
        ([0.99, 1.0], [0.99, 1], False),
        ([1.0, None], [1, np.nan], True),
        (["1", 1], [0, 0], False),
        (["2", 2.0], [1, 1], False),
        (pd.Series([1.0, 2.0]), [0, 1], False),
    ],
)
def test_a_float_is_a_probability_where_it_can_be_one(edit, expected, warns, caplog):
    with caplog.at_level(logging.WARNING):
        edits = as_edit_tensor({"grade": edit}, graded().concept_set, 2)
    np.testing.assert_allclose(edits[:, 0], expected)
    assert ("give it as a string" in caplog.text) == warns


def test_in_a_table_a_whole_number_names_a_value(tmp_path):
    data, path = graded(), tmp_path / "edits.csv"
    path.write_text("grade\n1.0\n1\n")
    assert read_edits(path, data.concept_set, data.inputs).tolist() == [[0], [0]]
    path.write_text("grade\n0.99\n1.0\n")
    with pytest.raises(cl.LeverError, match="call the column 'grade=2'"):
        read_edits(path, data.concept_set, data.inputs)


@pytest.fixture
def sizes(tmp_path):
    x, labels, concepts = toy_tensors(rows=60)
    table = pd.DataFrame(x.numpy()).add_prefix("x").assign(label=labels.numpy())
    table["size"] = np.where(concepts[:, 2] == 1, "big", "small")
    table.to_csv(tmp_path / "sizes.csv", index=False)
    return x, labels, cl.load_data(tmp_path / "sizes.csv")


def test_a_two_valued_concept_survives_its_column_name(sizes):
    x, labels, table = sizes
    again = cl.ConceptData.from_tensors(
        x, labels, table.concepts, concept_names=table.concept_names
    )
    assert list(again.concept_set.by_name) == ["size"]
    assert again.concept_names == table.concept_names == ["size=small"]
    for data, model in ((table, again), (again, table)):
        assert torch.equal(data.aligned_to(model.schema).concepts, table.concepts)
    big = cl.ConceptData.from_tensors(x, labels, 1 - table.concepts, concept_names=["size=big"])
    assert torch.equal(big.aligned_to(table.schema).concepts, table.concepts)
    assert torch.equal(table.aligned_to(big.schema).concepts, big.concepts)
    limit = cl.ConceptData.from_tensors(x, labels, table.concepts, concept_names=["age>=60"])
    assert list(limit.concept_set.by_name) == ["age>=60"]


def test_a_column_for_each_of_two_values_is_one_coordinate(sizes, tmp_path):
    x, labels, table = sizes
    both = torch.cat([1 - table.concepts, table.concepts], dim=1)
    both[0, 1] = torch.nan
    data = cl.ConceptData.from_tensors(x, labels, both, concept_names=["size=big", "size=small"])
    assert data.concept_set == table.concept_set
    assert torch.equal(data.concepts, table.concepts)

    # Tensors and networks with both columns are taken too.
    cl.train(data, epochs=1).save(tmp_path / "model")
    assert torch.equal(cl.load(tmp_path / "model").predict(x, both).concepts, table.concepts)
    for width, names in ((2, ["size=big", "size=small"]), (1, ["size=small"])):
        assert cl.wrap(nn.Linear(8, width), nn.Linear(width, 3), data).concept_names == names


def test_a_torch_dataset_is_not_read_for_its_shape():
    class Counting(list):
        reads = 0

        def __getitem__(self, row):
            self.reads += 1
            return super().__getitem__(row)

    items = Counting(zip(*toy_tensors(rows=10), strict=True))
    data = cl.ConceptData.from_dataset(items)
    assert data.inputs.shape == (8,)
    before = items.reads
    assert [data.inputs.shape, data.schema.input_shape] == [(8,), (8,)]
    assert items.reads == before
