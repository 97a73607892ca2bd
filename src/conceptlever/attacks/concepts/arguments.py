"""The arguments that the concept attacks share: inputs or their state, a target, and a device."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from torch import Tensor

from conceptlever.attacks.devices import on_device, result_on
from conceptlever.core.errors import unknown_name
from conceptlever.models.base import LeverModel, require_lever
from conceptlever.models.encoding import Encoder
from conceptlever.models.state import State
from conceptlever.runtime.devices import Device, reference_tensor
from conceptlever.runtime.isolation import evaluating

R = TypeVar("R")

# A batch as `model.predict` takes it, or what `model.encode` made of one.
InputsOrState = Tensor | np.ndarray | Sequence[str] | State
# A class by its name or index, or an index for each row.
Target = str | int | Tensor


def run_on_state(
    attack: Callable[[LeverModel, State], R],
    model: LeverModel,
    given: InputsOrState,
    device: Device,
) -> R:
    """Run `attack(model, state)` in eval mode. The result is on the given model's own device."""
    require_lever(model)
    with on_device(model, device) as moved, evaluating(moved):
        if isinstance(given, Mapping):
            state = dict(given)
        else:
            state = Encoder(moved, model.checked_inputs(given)).state()
        if moved is model:
            return attack(model, state)
        state = {key: value.to(reference_tensor(moved).device) for key, value in state.items()}
        return result_on(reference_tensor(model).device, attack(moved, state))


def class_index(model: LeverModel, name: str) -> int:
    if name not in model.classes:
        raise unknown_name("class", name, model.classes)
    return model.classes.index(name)
