"""torch's global settings: what an attack runs under, and what it leaves."""

import pytest
import torch
from torch import backends, nn

from conceptlever.attacks.inputs.preparation import ready_for_attack
from conceptlever.runtime.kernels import setting

newer_torch = pytest.mark.skipif(not hasattr(backends, "fp32_precision"), reason="before 2.9")


def precisions():
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    levels = (backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn)
    return [level.fp32_precision for level in levels]


@newer_torch
@pytest.mark.parametrize(
    ("level", "value"),
    [
        ("", "tf32"),
        ("", "ieee"),
        ("cuda.matmul", "tf32"),
        ("cudnn.conv", "ieee"),
        ("mkldnn.conv", "bf16"),
    ],
)
def test_an_attack_runs_in_full_precision_and_restores_fp32_precision(level, value):
    owner = backends
    for name in filter(None, level.split(".")):
        owner = getattr(owner, name)
    untouched = precisions()
    with setting(owner, "fp32_precision", value):
        before = precisions()
        with ready_for_attack(nn.GRU(1, 1)):
            assert set(precisions()) <= {"ieee", "none"}
        assert precisions() == before
    assert precisions() == untouched


def test_an_attack_keeps_the_older_switches_readable_and_cudnn_deterministic():
    torch.set_float32_matmul_precision("medium")
    try:
        with setting(backends.cudnn, "deterministic", True), ready_for_attack(nn.GRU(1, 1)):
            assert backends.cudnn.deterministic
            assert not backends.cudnn.allow_tf32
            assert not backends.cuda.matmul.allow_tf32
        assert (torch.get_float32_matmul_precision(), backends.cudnn.allow_tf32) == ("medium", True)
    finally:
        torch.set_float32_matmul_precision("highest")
