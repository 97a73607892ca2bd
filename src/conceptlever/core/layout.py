"""Index tensors with which `ConceptSet` works on all concepts at once, without a loop."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from conceptlever.core.concepts import Concept


@dataclass(frozen=True)
class Layout:
    """Index tensors that map between concepts (Q), columns (K) and answers (A)."""

    column_concept: Tensor  # K: the concept that each column belongs to
    grouped: Tensor  # K: true where the column belongs to a group
    first_column: Tensor  # Q: each concept's first column
    answer_concept: Tensor  # A: the concept that each answer belongs to
    answer_column: Tensor  # A: the column that holds its probability
    answer_negated: Tensor  # A: true where the answer's probability is 1 minus its column

    @classmethod
    def of(cls, concepts: Sequence["Concept"], device: torch.device) -> "Layout":
        columns = sorted((k, q, c.is_group) for q, c in enumerate(concepts) for k in c.columns)
        answers = [
            (q, c.columns[v if c.is_group else 0], not c.is_group and v == 0)
            for q, c in enumerate(concepts)
            for v in range(len(c.values))
        ]
        by_column = torch.tensor(columns, dtype=torch.long, device=device).reshape(-1, 3).T
        by_answer = torch.tensor(answers, dtype=torch.long, device=device).reshape(-1, 3).T
        return cls(
            column_concept=by_column[1].contiguous(),
            grouped=by_column[2].bool(),
            first_column=torch.tensor([c.columns[0] for c in concepts], device=device).long(),
            answer_concept=by_answer[0].contiguous(),
            answer_column=by_answer[1].contiguous(),
            answer_negated=by_answer[2].bool(),
        )
