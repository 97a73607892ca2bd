"""The exported function, (x, edits) -> (logits, concepts), and how it is traced."""

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from conceptlever.core.concepts import ConceptSet
from conceptlever.core.groups import SUM_NOISE, sums_to_one
from conceptlever.models.base import LeverModel


class Program(nn.Module):
    """`predict` on tensors. Where that would refuse a row's edits, this gives a row of NaN."""

    def __init__(self, model: LeverModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, edits: Tensor) -> tuple[Tensor, Tensor]:
        model = self.model
        edits, wrong = _checked(edits, model.concept_set)
        state = model.edit(model.encode(x), edits)
        return (
            torch.where(wrong, torch.nan, model.decide(state)),
            torch.where(wrong, torch.nan, model.read(state)),
        )


def _checked(edits: Tensor, concepts: ConceptSet) -> tuple[Tensor, Tensor]:
    """`checked_probabilities` without branches: the edits, and which rows are wrong (N x 1)."""
    wrong = (edits < 0) | (edits > 1)
    if concepts.groups:
        total = concepts.concept_totals(edits.nan_to_num())
        all_set = concepts.concept_totals(edits.isnan().to(edits.dtype)) == 0
        must_be_one = concepts.layout(edits.device).grouped & (all_set | (total > 1))
        wrong = wrong | (must_be_one & ~sums_to_one(total))
        edits = torch.where(must_be_one & ((total - 1).abs() > SUM_NOISE), edits / total, edits)
    return edits, wrong.any(1, keepdim=True)


def traced(model: LeverModel, x: Tensor, edits: Tensor) -> ExportedProgram:
    """The program for any number of rows, and for texts of any length."""
    free = dict.fromkeys((0, 1) if model.schema.takes_text else (0,), Dim.DYNAMIC)
    program = torch.export.export(
        Program(model).eval(), (x, edits), dynamic_shapes=(free, {0: Dim.DYNAMIC}), strict=False
    )
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds the user's paths and lines of code
    return program
