"""Minimum-norm adversarial examples for any PyTorch classifier."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from conceptlever.attacks.inputs.attack import EFFORT, InputChange, attack
from conceptlever.attacks.inputs.goals import Goal, targeted_margin, untargeted_margins
from conceptlever.attacks.inputs.preparation import ready_for_attack, working_like
from conceptlever.attacks.inputs.threat import Bounds, PerEntry, Threat
from conceptlever.core.arguments import as_tensor
from conceptlever.core.errors import LeverError
from conceptlever.models.backbones.outputs import LOGITS, PLAIN, Outputs
from conceptlever.models.backbones.single_rows import needs_two_rows, with_two_rows
from conceptlever.models.backbones.squashing import SAMPLE_ROWS, find_outputs, form_of
from conceptlever.models.base import LeverModel
from conceptlever.runtime.blocks import rows_per_pass
from conceptlever.runtime.devices import Device


def smallest_input_change(
    net: nn.Module,
    x: Tensor | np.ndarray,
    labels: Tensor | np.ndarray,
    norm: float = 2,
    bounds: Bounds = (0.0, 1.0),
    *,
    target: Tensor | np.ndarray | int | None = None,
    mask: Tensor | np.ndarray | None = None,
    levels: PerEntry = None,
    scale: PerEntry = None,
    effort: int = EFFORT,
    gradients: bool = True,
    device: Device = None,
    gives: str | None = None,
) -> InputChange:
    """Search, for each input, for the shortest change after which its class is not its label.

    This is a minimum-norm attack. It runs a search along the decision boundary, APGD, DDN and FMN,
    and keeps each row's best result. Every change that it returns was confirmed by a fresh forward
    pass. The network runs in eval mode, and is left as found.

    Args:
        net: Any module that gives logits or probabilities for raw inputs.
        norm: 2 or `math.inf`.
        bounds: The range in which every input stays: numbers, or tensors that broadcast to `x`.
            None means unbounded.
        target: The class to reach instead, for all rows or for each.
        mask: True where the input may change. It must broadcast to `x`.
        levels: How many evenly spaced values an entry can take, from one bound to the other: 256
            for an 8-bit image, 2 for a yes or no, inf for any number. One number, or a tensor that
            broadcasts to `x`. A changed input lies on this grid, and is verified there. If `x` is
            off the grid, rounding it is part of the change.
        scale: The unit in which an entry's change is measured, such as its column's standard
            deviation. Distances are norms of change / scale. An entry with scale 0 cannot change.
        effort: Forward and backward passes for each row. A row on which they find nothing gets as
            many again in an attack with momentum, and then in a random search.
        gradients: False runs the random search alone, as a check for gradient masking.
        device: Where to compute; by default where the network is. The result is on the device of
            `x` either way.
        gives: "logits" or "probabilities". By default a final softmax or sigmoid is detected, and
            the logits that go into it are attacked.

    Raises:
        LeverError: For inputs outside the bounds, half precision, or a wrong shape or class.
    """
    with ready_for_attack(net, device=device) as net:
        threat = Threat.of(net, x, norm, bounds, mask, levels, scale)
        goal, already = class_goal(net, threat, labels, target, gives)
        return attack(goal, threat, already, effort, gradients)


def class_goal(
    net: nn.Module, threat: Threat, labels: Any, target: Any = None, gives: str | None = None
) -> tuple[Goal, Tensor]:
    """The goal of leaving the label, or of reaching the target; and which rows meet it already."""
    before = batched_logits(net, threat.x)
    if (outputs := outputs_of(net, threat.x, before, gives)) != PLAIN:
        before = batched_logits(net, threat.x, outputs)
    # Logits that are closer than this can round to the same probability.
    tie = 8 * torch.finfo(before.dtype).eps if outputs != PLAIN else 0
    labels = checked_classes(labels, before, "labels")
    wanted = None if target is None else checked_classes(target, before, "target")

    logits_of = partial(_logits, net, outputs)
    squeezes = needs_two_rows(logits_of, threat.x[:1].to(threat.like))

    def goal(inputs: Tensor, rows: Tensor) -> Tensor:
        logits = with_two_rows(logits_of, inputs) if squeezes else logits_of(inputs)
        if wanted is None:
            return untargeted_margins(logits, labels[rows]) - tie
        return targeted_margin(logits, wanted[rows]) - tie

    already = before.argmax(1) != labels if wanted is None else before.argmax(1) == wanted
    return goal, already


def _logits(net: nn.Module, outputs: Outputs, x: Tensor) -> Tensor:
    return outputs.logits(partial(net, x))


def outputs_of(net: nn.Module, x: Tensor, values: Tensor, gives: str | None) -> Outputs:
    """How to get the logits of a network that returns these `values` for `x`."""
    if gives in (None, LOGITS) and (isinstance(net, LeverModel) or form_of(values) == LOGITS):
        return PLAIN
    like = working_like(net, x)
    count = max(2, min(len(x), SAMPLE_ROWS, rows_per_pass(x.shape[1:], like.device)))
    sample = x[torch.linspace(0, len(x) - 1, count).long()]

    def run() -> Any:
        return net(sample.to(like, copy=True))

    with _naming_the_shape(x):
        outputs = find_outputs(run, gives)
    several = outputs != PLAIN and outputs.column is None and not outputs.exclusive
    if several and outputs.before_squashing(run).shape[1] > 1:
        logging.getLogger(__name__).warning(
            "Each output is a yes or no of its own, but the largest is taken as the class. To "
            "attack one output of a multi-label network, give a module that returns it alone."
        )
    return outputs


@contextmanager
def _naming_the_shape(x: Tensor) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise LeverError(
            f"The network fails on inputs of shape {tuple(x.shape[1:])}: {error}"
        ) from error


@torch.no_grad()
def batched_logits(net: nn.Module, x: Tensor, outputs: Outputs = PLAIN) -> Tensor:
    """The logits of any number of inputs, on the network's device."""
    like = working_like(net, x)
    parts = x.split(rows_per_pass(x.shape[1:], like.device))
    with _naming_the_shape(x):
        logits_of = partial(_logits, net, outputs)
        logits = torch.cat([with_two_rows(logits_of, p.to(like, copy=True)) for p in parts])
    if len(logits) != len(x) or logits.isnan().any():
        raise LeverError("The network must give a row of logits for each input, without NaN.")
    return logits


def checked_classes(classes: Any, logits: Tensor, name: str) -> Tensor:
    """One class index for each row of the logits, on their device."""
    given = as_tensor(classes, name).to(logits.device)
    given = given.expand(len(logits)) if given.ndim == 0 else given.flatten()
    whole = given.to(torch.long, copy=True)
    if len(whole) != len(logits):
        raise LeverError(f"There are {len(logits)} inputs, but {len(whole)} entries in {name}.")
    if (whole != given).any() or whole.min() < 0 or whole.max() >= logits.shape[1]:
        raise LeverError(
            f"The network has {logits.shape[1]} classes, so {name} must hold whole numbers from 0 "
            f"to {logits.shape[1] - 1}, not from {given.min():g} to {given.max():g}."
        )
    return whole
