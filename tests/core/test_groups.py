"""Whatever takes a categorical concept accepts the same sums, and stays exact."""

import pytest
import torch

import conceptlever as cl
from conceptlever.core.concepts import ConceptSet
from conceptlever.core.edits import as_edit_tensor

NAMES, GROUPS = ["hue=r", "hue=g", "hue=b"], [[0, 1, 2]]
EXACT = torch.tensor([[0.5, 0.3, 0.2]], dtype=torch.float64)
EYE, ZERO = torch.eye(3, dtype=torch.float64), torch.zeros(3, dtype=torch.float64)


def as_edits(values):
    return as_edit_tensor(values, ConceptSet.from_columns(NAMES), 1)


def as_labels(values):
    return cl.ConceptData.from_tensors(ZERO[None], [0], values, concept_names=NAMES).concepts


def edited(values):
    return cl.edit_representation(-EXACT, EYE, ZERO, values, groups=GROUPS).z


def flipped(values):
    return cl.smallest_flip(EYE, ZERO, values, target=1, margin=0, groups=GROUPS)


@pytest.mark.parametrize("use", [as_edits, as_labels, edited, flipped])
@pytest.mark.parametrize("total", [0.97, 1.03])
def test_a_sum_far_from_one_is_refused(use, total):
    with pytest.raises(cl.LeverError, match="sum to 1"):
        use(EXACT * total)


@pytest.mark.parametrize("total", [0.98, 1.02])
def test_a_sum_near_one_is_rescaled(total):
    near = EXACT * total
    for use in (as_edits, as_labels, edited):
        torch.testing.assert_close(use(near), use(EXACT), atol=1e-6, rtol=0)
    assert torch.equal(near, EXACT * total)


@pytest.mark.parametrize("total", [0.98, 1.02])
def test_a_flip_keeps_the_sum_that_it_was_given(total):
    flip = flipped(EXACT * total)
    assert (flip.status[0], flip.in_range[0]) == ("solved", True)
    assert flip.delta[0].tolist() == pytest.approx([-0.1 * total, 0.1 * total, 0])


def test_the_gradient_allows_for_the_rescaling():
    def moved(step):
        return edited(EXACT * 0.98 + step * torch.tensor([1.0, -1.0, 0.0]))

    step = torch.zeros((), dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(moved, step, eps=1e-4, atol=1e-5, rtol=1e-4)
