import numpy as np
import pytest
import torch

import conceptlever as cl
from conceptlever.data.inputs.base import TensorInputs
from conceptlever.data.inputs.numeric_columns import NumericColumn
from conceptlever.data.inputs.text import TextInputs
from conceptlever.data.summary import describe, summarise


@pytest.mark.parametrize(
    ("x", "kind"),
    [
        (torch.full((2, 3, 4, 4), 0.5), "images"),
        (torch.full((2, 1, 4, 4), 0.5), "images"),
        (torch.full((2, 3, 4, 4), 2.0), "numbers"),
        (torch.full((2, 5, 4, 4), 0.5), "numbers"),
        (torch.full((2, 3), 0.5), "numbers"),
        (["good", "bad"], "text"),
    ],
)
def test_tensors_and_data_sets_state_the_same_kind(x, kind):
    data = cl.ConceptData.from_tensors(x, [0, 1], torch.zeros(2, 1))
    assert (data.inputs.kind, data.schema.takes_text) == (kind, kind == "text")
    assert cl.ConceptData.from_dataset([(x[0], 0), (x[1], 1)]).inputs.kind == kind


def test_each_column_has_its_own_type_range_and_scale(tmp_path):
    rows = "label,male,age,dose,flat\na,0,20,0.5,0.1\nb,1,60,-0.5,0.1\n"
    (tmp_path / "t.csv").write_text(rows)
    data = cl.load_data(tmp_path / "t.csv", inputs="male,age,dose,flat")
    male, age, dose, flat = data.inputs.numeric_columns
    assert male == NumericColumn("male", "binary", 0, 1, 0.5, 1)
    assert age == NumericColumn("age", "integer", 20, 60, 20, 40)
    assert dose == NumericColumn("dose", "continuous", -0.5, 0.5, 0.5, 1)
    assert flat.scale == 0
    assert summarise(data)["input_columns"][1] == vars(age)
    assert "  age   integer     from 20 to 60, standard deviation 20" in describe(data).splitlines()
    turned = data.inputs.aligned_to((4,), ("flat", "dose", "age", "male"))
    assert turned.numeric_columns == (flat, dose, age, male)


def test_the_order_of_the_rows_changes_no_digit_of_a_scale():
    x = torch.from_numpy(np.random.default_rng(0).lognormal(0, 5, (999, 8)))
    first, second = (TensorInputs(rows, columns=tuple("abcdefgh")) for rows in (x, x.flip(0)))
    assert first.numeric_columns == second.numeric_columns


def test_only_floats_are_continuous():
    assert TensorInputs(torch.zeros(2, 3)).are_continuous
    assert not TensorInputs(torch.zeros(2, 3, dtype=torch.long)).are_continuous
    assert not TextInputs(("good", "bad")).are_continuous
