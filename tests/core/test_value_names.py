"""Values whose names differ only in case, as genotypes do."""

import pytest
import torch

from conceptlever.core.concepts import ConceptSet
from conceptlever.core.edits import as_edit_tensor
from conceptlever.core.errors import LeverError
from conceptlever.data.inputs.base import TensorInputs
from conceptlever.data.tables.edit_table import read_edits

GENES = ConceptSet.from_values([("allele", ("A", "a")), ("genotype", ("AA", "Aa", "aa"))])
EXPECTED = [[0, 1, 0, 0], [1, 0, 1, 0]]


def test_an_edit_sets_the_value_of_its_exact_name():
    edits = {"allele": ["A", "a"], "genotype": ["AA", "Aa"]}
    assert as_edit_tensor(edits, GENES, 2).tolist() == EXPECTED


def test_a_cell_sets_the_value_of_its_exact_name(tmp_path):
    (path := tmp_path / "edits.csv").write_text("allele,genotype\nA,AA\na,Aa\n")
    assert read_edits(path, GENES, TensorInputs(torch.zeros(2, 1))).tolist() == EXPECTED


def test_a_spelling_that_fits_several_values_is_refused(tmp_path):
    with pytest.raises(LeverError, match="Unknown value of 'genotype': 'aA'"):
        as_edit_tensor({"genotype": "aA"}, GENES, 1)
    (path := tmp_path / "edits.csv").write_text("allele,genotype\nA,aA\n")
    with pytest.raises(LeverError, match="Cannot use 'aA' in row 2"):
        read_edits(path, GENES, TensorInputs(torch.zeros(1, 1)))
