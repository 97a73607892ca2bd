"""What `tune(max_influence=...)` makes: a model in which no one answer can do much."""

from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from conceptlever.core.schema import Schema
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.base import LeverModel, RefitRows
from conceptlever.models.kinds.tuned import EvidenceModel
from conceptlever.models.state import State

# The least and the largest `max_influence`.
BOUND_LIMITS = (1e-6, 1e6)


class BoundedModel(EvidenceModel):
    """logits = scale * base logits + the sum of the evidence of the answers given.

    An answer's evidence has an entry for each class, within ±`max_influence` / 2. So giving or
    withdrawing one answer moves the log-odds of any two classes by at most `max_influence`,
    whatever else is answered, and replacing one moves them by at most twice that. A soft answer
    counts as a mixture of its concept's values. The bound is applied in `decide`, so it holds for
    any weights and any edits.

    Args:
        trials: What `tune` measured at several bounds. Each has its "max_influence", and for each
            column of `influence_range` a count and the number of rows that it is out of.

    Attributes:
        log_scale: The logarithm of the scale, which calibrates the base logits.
        unclamped_evidence: A x C.
    """

    kind = "bounded"

    def __init__(
        self,
        schema: Schema,
        backbone: Backbone,
        base: str,
        base_settings: dict[str, Any],
        max_influence: float,
        trials: list[dict[str, Any]],
    ) -> None:
        super().__init__(
            schema, backbone, base, base_settings, max_influence=max_influence, trials=trials
        )
        self.log_scale = nn.Parameter(torch.zeros(()))
        self.unclamped_evidence = nn.Parameter(torch.zeros_like(self.rates.T).contiguous())

    @property
    def evidence(self) -> Tensor:
        """What each answer adds to the logits (A x C)."""
        half = self.settings["max_influence"] / 2
        return self.unclamped_evidence.clamp(-half, half)

    @property
    def influence_range(self) -> pd.DataFrame:
        """Gain and resistance on validation rows, had `tune` been given each of several bounds."""
        table = pd.DataFrame(self.settings["trials"]).set_index("max_influence")
        return table.map(lambda pair: pair[0] / pair[1] if pair[1] else torch.nan)

    def tuned_again(self, rows: RefitRows) -> LeverModel:
        return rows.fit_bounded_model(self.base, self.settings["max_influence"])

    def unanswered_logits(self, state: State) -> Tensor:
        return state["logits"] * self.log_scale.exp()

    def decide(self, state: State) -> Tensor:
        return self.unanswered_logits(state) + self.answer_weights(state["answers"]) @ self.evidence

    def answer_effects(self, state: State) -> Tensor:
        """An answer adds its own evidence, and takes away that of the answer which it replaces."""
        given, evidence = self.answer_weights(state["answers"]), self.evidence
        owner = self.concept_set.layout(given.device).answer_concept
        present = given.new_zeros(given.shape[0], len(self.concept_set), evidence.shape[1])
        replaced = present.index_add(1, owner, given[..., None] * evidence)[:, owner]
        return self.without_erased_answers(evidence - replaced)

    def least_wrong_answers(self, logits: Tensor) -> Tensor:
        """For unanswered rows' logits, margin / bound, rounded up. Fewer answers change no class.

        `fewest_wrong_answers` gives the exact number, which is never smaller.
        """
        top = logits.double().topk(2).values
        # A margin within rounding of a whole number of bounds counts as that number.
        slack = 8 * torch.finfo(logits.dtype).eps * logits.abs().amax(1)
        return (
            ((top[:, 0] - top[:, 1] - slack) / self.settings["max_influence"]).ceil().clamp(min=1)
        )

    def answer_weights(self, edits: Tensor) -> Tensor:
        """Each answer's weight (N x A). Those of a concept sum to at most 1; unanswered, to 0."""
        concepts = self.concept_set
        given = concepts.to_value_probabilities(edits).nan_to_num().clamp(0, 1)
        owner = concepts.layout(given.device).answer_concept
        return given / concepts.sum_answers(given).clamp(min=1)[:, owner]
