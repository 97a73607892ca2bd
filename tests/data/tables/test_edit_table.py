import math
from types import SimpleNamespace

import pytest
import torch

from conceptlever import LeverError
from conceptlever.core.concepts import ConceptSet
from conceptlever.data.inputs.base import TensorInputs
from conceptlever.data.tables.edit_table import read_edits

NAN = math.nan


def read(tmp_path, data, text):
    (tmp_path / "edits.csv").write_text(text, encoding="utf-8")
    return read_edits(tmp_path / "edits.csv", data.concept_set, TensorInputs(torch.zeros(3, 1)))


@pytest.mark.parametrize(
    "text",
    [
        "round,colour\nyes,\n,\n0.5,blue\n",
        "round,colour\nyes,NA\n\n0.5,blue\n\n",
        "\ufeffRound; Colour\r\n1;\r\n;\r\n0,5;BLUE\r\n",
        "input,colour,round\nrow 2,blue,0.5\n\nrow 0,,true\n",
    ],
)
def test_each_spelling_gives_the_same_edits(tmp_path, data, text):
    expected = [[1, *[NAN] * 5], [NAN] * 6, [0.5, NAN, NAN, 0, 0, 1]]
    torch.testing.assert_close(read(tmp_path, data, text), torch.tensor(expected), equal_nan=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rund\n1\n1\n1\n", "Nearest: 'round'"),
        ("round\n1\n1\n", "2 rows for 3 inputs"),
        ("round\n1\n1\n1\n1\n", "4 rows for 3 inputs"),
        ("input,round\nrow 9,1\n", "row 2 of edits.csv: 'row 9'"),
        ("input,round\nrow 1,1\nrow 1,0\n", "second time in row 3"),
    ],
)
def test_bad_tables_name_their_cause(tmp_path, data, text, message):
    with pytest.raises(LeverError, match=message):
        read(tmp_path, data, text)


def test_a_concept_and_one_of_its_values_are_not_both_columns(tmp_path, data):
    with pytest.raises(LeverError, match="two columns, 'colour' and 'colour=red'"):
        read(tmp_path, data, "colour,colour=red\nred,\n,1\n,\n")


def test_names_that_differ_only_in_case_are_told_apart(tmp_path):
    data = SimpleNamespace(concept_set=ConceptSet.from_columns(["t", "T"]))
    edits = read(tmp_path, data, "input,t\nrow 0,1\n")
    torch.testing.assert_close(edits[0], torch.tensor([1, NAN]), equal_nan=True)
