"""What `LeverModel.predict` returns."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd
import torch
from torch import Tensor

from conceptlever.core.errors import LeverError
from conceptlever.core.tabular import Tabular


@dataclass(frozen=True)
class Prediction(Tabular):
    """Class logits (N x C), and concept probabilities as read after any edit (N x K)."""

    logits: Tensor
    concepts: Tensor
    classes: tuple[str, ...] = field(repr=False)
    concept_names: list[str] = field(repr=False)

    def to_frame(self) -> pd.DataFrame:
        """Each row's class, each class's probability, and each concept's."""
        numbers = torch.cat([self.logits.softmax(1), self.concepts], dim=1).tolist()
        titles = [*(f"p({name})" for name in self.classes), *self.concept_names]
        frame = pd.DataFrame(numbers, columns=titles)
        best = [self.classes[k] for k in self.logits.argmax(1).tolist()]
        frame.insert(0, "prediction", best, allow_duplicates=True)
        return frame


def check_logits(logits: Tensor, name_of: Callable[[int], str]) -> None:
    """Refuse rows whose class probabilities would be NaN, as `argmax` would still name a class.

    A logit of -inf beside finite ones is no fault: it is how a network rules a class out.
    """
    if rows := (~logits.amax(1).isfinite()).nonzero()[:, 0].tolist():
        raise LeverError(
            f"The model gives no class for {name_of(rows[0])}: its logits are NaN or infinite. "
            "Check that input for extreme values, and the model's weights."
        )
