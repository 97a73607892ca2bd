"""Both editors, and the flips that `test_batched` leaves out, on CUDA against the CPU."""

import copy
import math

import pytest
import torch
from solvers.edit import test_any_probe, test_linear_probe
from solvers.flip import test_flip
from torch import nn
from torch.testing import assert_close

from conceptlever.solvers.edit.any_probe import edit_through
from conceptlever.solvers.edit.linear_probe import edit_representation
from conceptlever.solvers.flip import smallest_flip as flip_module
from conceptlever.solvers.flip.smallest_flip import smallest_flip

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def assert_near(on_cuda, on_cpu):
    assert on_cuda.is_cuda
    assert_close(on_cuda.cpu(), on_cpu, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("groups", [[], test_linear_probe.GROUPS])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", test_linear_probe.SHAPES, ids=str)
def test_the_linear_editor_and_its_gradients(shape, dtype, groups):
    z, weight, bias, values = (
        t.to(dtype) for t in test_linear_probe.problem(*shape, groups=groups)
    )

    def edit(device):
        leaves = [t.to(device).detach().requires_grad_() for t in (z, weight, bias)]
        result = edit_representation(*leaves, values.to(device), 2.0, groups)
        return result, torch.autograd.grad(result.z.sin().mean(), leaves)

    (found, gradients), (expected, wanted) = edit("cuda"), edit("cpu")
    assert found.status.tolist() == expected.status.tolist()
    pairs = zip((found.z, found.objective), (expected.z, expected.objective), strict=True)
    for pair in (*pairs, *zip(gradients, wanted, strict=True)):
        assert_near(*pair)


@pytest.mark.parametrize("distance", test_any_probe.DISTANCES)
@pytest.mark.parametrize("middle", [(), (nn.Tanh(),)], ids=["linear", "tanh"])
def test_the_general_editor_and_its_gradient(middle, distance):
    z, probe, values = test_any_probe.problem(*middle, soft=True)

    def edit(device):
        leaf, moved = z.to(device).detach().requires_grad_(), copy.deepcopy(probe).to(device)
        result = edit_through(leaf, moved, values.to(device), 2.0, None, distance)
        return result, torch.autograd.grad(result.z.mean(), leaf)[0]

    (found, gradient), (expected, _) = edit("cuda"), edit("cpu")
    assert found.z.is_cuda
    assert gradient.isfinite().all()
    assert found.status.tolist() == expected.status.tolist()
    assert_near(found.objective, expected.objective)


@pytest.mark.parametrize("target", [None, 1])
@pytest.mark.parametrize(
    "options",
    [{}, {"norm": 1}, {"norm": math.inf}, {"norm": 0}, {"method": "single"}, {"method": "pinv"}],
    ids=str,
)
def test_a_few_flips_in_each_norm_and_method(options, target):
    inputs = test_flip.head(rows=5)
    found = smallest_flip(*(t.cuda() for t in inputs), target, locked=[0], **options)
    expected = smallest_flip(*inputs, target, locked=[0], **options)
    assert found.status.tolist() == expected.status.tolist()
    assert_near(found.distance, expected.distance)


@pytest.mark.parametrize("target", [None, torch.arange(3000) % 15])
def test_many_flips_in_several_chunks(target, monkeypatch):
    inputs = test_flip.head(15, 312, 3000, torch.float32)
    expected = smallest_flip(*inputs, target)
    monkeypatch.setattr(flip_module, "_rows_per_chunk", lambda entries, device: 1400)
    found = smallest_flip(*(t.cuda() for t in inputs), target)
    assert found.status.tolist() == expected.status.tolist()
    assert_near(found.distance, expected.distance)
