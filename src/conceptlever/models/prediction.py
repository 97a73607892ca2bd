"""What `LeverModel.predict` returns."""

from dataclasses import dataclass, field

import pandas as pd
import torch
from torch import Tensor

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
