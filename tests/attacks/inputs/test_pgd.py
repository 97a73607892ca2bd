import math

import pytest
import torch

from conceptlever.attacks.inputs.pgd import pgd


@pytest.mark.parametrize("norm", [2, math.inf])
@pytest.mark.parametrize("scale", [1, 1e-30])
def test_it_finds_the_maximum_of_a_linear_function(norm, scale):
    torch.manual_seed(0)
    slope, x = torch.randn(50), torch.zeros(4, 50)

    def attacked(bounds):
        return pgd(lambda at: (at @ (scale * slope)).sum(), x, 0.5, norm, bounds, [0.25] * 3)

    worst = attacked((-1, 1))
    assert torch.linalg.vector_norm(worst, norm, dim=1).max() <= 0.5 + 1e-6
    assert (worst @ slope).min() > 0.98 * 0.5 * slope.norm(2 if norm == 2 else 1)
    assert attacked((0, 1)).min() == 0


def test_clipping_first_spends_the_whole_budget_on_entries_that_can_move():
    x, slope = torch.zeros(1, 2), torch.tensor([1.0, -1.0])
    problem = lambda at: at @ slope, x, 0.5, 2, (0, 1), [5.0]
    assert pgd(*problem, start=x)[0].tolist() == pytest.approx([0.5**1.5, 0])
    assert pgd(*problem, start=x, clip_first=True)[0].tolist() == pytest.approx([0.5, 0])


def test_each_row_keeps_its_best_iterate():
    x, peaks = torch.zeros(2, 1), torch.tensor([0.3, 0.0])
    problem = lambda at: -(at[:, 0] - peaks - 0.01).abs(), x, 1.0, 2, (-1, 1), [0.3, 0.3, 0.1]
    assert pgd(*problem, start=x, keep_best=True)[:, 0].tolist() == pytest.approx([0.3, 0])
    assert pgd(*problem, start=x)[:, 0].tolist() == pytest.approx([0.5, 0.1])
