import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from conceptlever.core.concepts import ConceptSet
from conceptlever.metrics import robustness
from conceptlever.metrics.class_separation import separation
from conceptlever.solvers.flip.smallest_flip import smallest_flip

INF, NAN = math.inf, math.nan
WEIGHT, BIAS = torch.tensor([[0.0, 0], [3, 4], [0, 2]]), torch.tensor([0.0, -5, -1.5])


def test_norms_by_hand():
    concepts, labels = torch.tensor([[0.0, 0.5], [1.0, 0.0]]), torch.tensor([0, 1])
    norms = robustness.single_constraint_norms(WEIGHT, BIAS, concepts, labels)
    expected = torch.tensor([[NAN, 3 / 5, 0.5 / 2], [2 / 5, NAN, 0.5 / 13**0.5]]).double()
    assert_close(norms, expected, equal_nan=True)
    rho = robustness.nearest(norms)
    assert robustness.attackability(rho).tolist() == pytest.approx([4, 2 * 13**0.5])
    figures = robustness.norm_figures(norms, concepts)
    assert figures["all_targets"] == pytest.approx(expected.nanmean().item())
    assert figures["relative_nearest"] == pytest.approx((0.25 / 0.5 + 0.5 / 13**0.5) / 2)
    assert rho[0].item() == pytest.approx(
        smallest_flip(WEIGHT, BIAS, concepts).distance[0].item(), 1e-4
    )
    # All three logits meet at (2/3, 3/4), which is where the pseudoinverse goes for any target.
    pinv = robustness.pinv_norms(WEIGHT, BIAS, concepts, labels)
    assert pinv[0, 1:].tolist() == pytest.approx([math.hypot(2 / 3, 1 / 4)] * 2)


def test_summaries_by_hand():
    spread = robustness.spread_of(torch.tensor([*range(101), INF]))
    assert vars(spread) == {"n": 101, "mean": 50, "median": 50, "p95": 95, "iqr": 50}
    assert robustness.spread_of(torch.tensor([INF])).mean is None
    means = robustness.class_means(torch.tensor([1.0, 3, 7]), torch.tensor([0, 0, 2]), 3)
    np.testing.assert_equal(means.numpy(), [2, NAN, 7])
    left = robustness.share_unflipped(torch.tensor([1, 2, 2, INF]), torch.tensor([0.0, 1, 2]))
    assert left.tolist() == [1, 0.75, 0.25]
    error = robustness.concept_mse(torch.tensor([[0.5, 0.9]]), torch.tensor([[1, NAN]]))
    assert error.item() == 0.25
    concepts = ConceptSet.from_columns(["a", "b=x", "b=y"])
    delta = torch.tensor([[2.0, 1, -1], [0, 0, 0], [5, 0, 0]])
    assert robustness.concept_shares(concepts, delta).tolist() == pytest.approx([5 / 6, 1 / 6])


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_merged_classes_are_found_at_any_scale(scale):
    weight, bias = scale * torch.eye(4), torch.zeros(4)
    assert not separation(weight, bias).collapsed
    weight[3] = weight[1] + scale * torch.tensor([0.01, -0.01, 0, 0])
    apart = separation(weight, bias)
    assert apart.merged.nonzero().tolist() == [[1, 3], [3, 1]]
    assert (apart.closest, apart.least) == ((1, 3), pytest.approx(scale * 0.01 * 2**0.5))


def test_a_head_in_which_only_the_bias_counts_has_collapsed():
    assert separation(1e-3 * torch.eye(2), torch.tensor([0.0, 0.1])).collapsed
    assert not separation(torch.eye(2), torch.tensor([0.0, 0.9])).collapsed
    assert separation(torch.zeros(3, 2), torch.zeros(3)).collapsed
    # Weights that differ by a constant within a group differ only in their bias.
    assert separation(torch.tensor([[1.0, 2], [4, 5]]), torch.tensor([3.0, 0]), [[0, 1]]).collapsed
