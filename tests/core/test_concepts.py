import math
import pickle

import pytest
import torch
import torch.nn.functional as F

from conceptlever import LeverError
from conceptlever.core.concepts import ConceptSet
from conceptlever.core.edits import as_edit_tensor

NAN = math.nan
SET = ConceptSet.from_values(
    [("round", ("no", "yes")), ("colour", ("red", "green", "blue")), ("size", ("big", "small"))]
)


def same(tensor, expected):
    torch.testing.assert_close(
        tensor, torch.tensor(expected).float(), equal_nan=True, atol=1e-5, rtol=0
    )


def test_two_values_are_one_column_and_three_are_a_group():
    assert SET.column_names == ["round", "colour=red", "colour=green", "colour=blue", "size=small"]
    assert SET.groups == [[1, 2, 3]]


def test_a_group_need_not_be_contiguous():
    concepts = ConceptSet.from_columns(["c=x", "flag", "c=y", "lone=1"])
    assert concepts.groups == [[0, 2]]
    assert [c.name for c in concepts] == ["c", "flag", "lone=1"]
    same(concepts.rounded(torch.tensor([[0.4, 0.7, 0.6, NAN]])), [[0, 1, 1, NAN]])


def test_repeated_names_are_refused():
    with pytest.raises(LeverError, match="'a'"):
        ConceptSet.from_columns(["a", "b", "a"])


def test_the_loss_is_torchs_over_the_labelled_entries():
    logits = torch.randn(2, 5, generator=torch.Generator().manual_seed(0)).requires_grad_()
    labels = torch.tensor([[1, 0, 1, 0, NAN], [0.25, NAN, NAN, NAN, 0]])
    bce = F.binary_cross_entropy_with_logits
    expected = (
        bce(logits[:, 0], labels[:, 0], reduction="sum")
        + bce(logits[1, 4], labels[1, 4])
        + F.cross_entropy(logits[0, 1:4], torch.tensor(1))
    ) / 4
    loss = SET.loss(logits, labels)
    torch.testing.assert_close(loss, expected)
    (gradient,) = torch.autograd.grad(loss, logits)
    assert torch.equal(gradient == 0, labels.isnan())


def test_only_rare_answers_get_weight():
    labels = torch.zeros(100, 2)
    labels[:2, 0], labels[:50, 1] = 1, 1
    same(ConceptSet.from_columns(["rare", "even"]).balancing_weights(labels), [1, 10, 1, 1])


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ({"round": "Yes "}, [1, NAN, NAN, NAN, NAN]),
        ({"round": False, "size": "big"}, [0, NAN, NAN, NAN, 0]),
        ({"round": 0.3, "size": None}, [0.3, NAN, NAN, NAN, NAN]),
        ({"colour": "blue"}, [NAN, 0, 0, 1, NAN]),
        ({"colour=blue": "yes"}, [NAN, 0, 0, 1, NAN]),
        ({"colour=red": 0}, [NAN, 0, 0.75, 0.25, NAN]),
    ],
)
def test_edits_by_name(edits, expected):
    readings = torch.tensor([[0.5, 0.6, 0.3, 0.1, 0.5]])
    same(SET.complete(as_edit_tensor(edits, SET, 1), readings), [expected])


def test_edits_may_differ_by_row():
    same(as_edit_tensor({"round": ["yes", None, 0]}, SET, 3)[:, 0], [1, NAN, 0])


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"rund": 1}, "Nearest: 'round'"),
        ({"round": 7}, "'7'.*'no', 'yes'"),
        ({"colour": "gren"}, "Nearest: 'green'"),
        ({"colour": 1}, "'red', 'green', 'blue'"),
        ({"round": [1, 0]}, "2 values for 1 rows"),
        (torch.tensor([[3.2, NAN, NAN, NAN, NAN]]), "'round' is 3.2"),
        (torch.tensor([[NAN, 1, 1, 0, NAN]]), "'colour'.*sum to 2"),
        (torch.zeros(1, 4), "1 x 5"),
    ],
)
def test_bad_edits_name_their_cause(edits, message):
    with pytest.raises(LeverError, match=message):
        as_edit_tensor(edits, SET, 1)


def test_a_pickle_holds_no_tensor_of_a_device_that_was_used():
    concepts = ConceptSet.from_columns(["round", "colour=red", "colour=blue"])
    before = pickle.dumps(concepts)
    concepts.layout(torch.device("meta"))
    assert pickle.dumps(concepts) == before
    assert pickle.loads(before) == concepts
