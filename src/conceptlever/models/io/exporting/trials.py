"""Made-up inputs and edits, on which a model is traced and its exported file is checked."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlever.core.concepts import ConceptSet
from conceptlever.core.errors import LeverError
from conceptlever.models.backbones.backbone import Batch
from conceptlever.models.base import LeverModel
from conceptlever.models.io.exporting.formats import Runner
from conceptlever.models.prediction import Prediction
from conceptlever.runtime.devices import reference_tensor

# As a share of the largest output, or of 1 if that is more.
TOLERANCE = 1e-3
SENTENCE = "the food was good and the staff were kind , but we had to wait so long"


@dataclass(frozen=True)
class Trial:
    """The program's two arguments, and what `predict` gives for them."""

    x: Tensor
    edits: Tensor
    expected: Prediction

    def difference(self, run: Runner) -> float:
        """The largest difference from `predict`. Raises an error if it is more than rounding."""
        got = torch.cat(list(run(self.x, self.edits)), dim=1).cpu()
        wanted = torch.cat([self.expected.logits, self.expected.concepts], dim=1).cpu()
        largest = float((got - wanted).abs().max()) if got.shape == wanted.shape else torch.inf
        if not largest <= TOLERANCE * max(1, float(wanted.abs().max())):
            raise LeverError(
                f"On a batch of {len(self.x)}, the exported program differs from `predict` by "
                f"{largest:.2g}, so nothing was written. Does the network draw random numbers, "
                "or keep something from one call to the next?"
            )
        return largest


def trials(model: LeverModel) -> Iterator[Trial]:
    """Batches of several sizes, with edits and without. The first is the one to trace."""
    like, tokeniser = reference_tensor(model), model.backbone.tokeniser
    for rows, edited in ((3, True), (5, True), (1, True), (2, False)):
        batch, edits = _inputs(model, rows), _edits(model.concept_set, rows).to(like)
        edits = edits if edited else torch.full_like(edits, torch.nan)
        x = tokeniser(batch) if tokeniser and not isinstance(batch, Tensor) else batch
        assert isinstance(x, Tensor)
        yield Trial(x.to(like.device), edits, model.predict(batch, edits if edited else None))


def _inputs(model: LeverModel, rows: int) -> Batch:
    shape, normalise = model.schema.input_shape, model.backbone.normalise
    if model.schema.takes_text:
        words = SENTENCE.split()
        return [" ".join(words[row : 3 * row + rows]) for row in range(rows)]
    x = torch.rand(rows, *shape).to(reference_tensor(model))
    if normalise is not None and len(shape) == 1:
        # A column that was constant in training has an infinite scale, so that it is ignored.
        x = normalise.mean + normalise.scale.nan_to_num(posinf=1) * (4 * x - 2)
    try:
        model.predict(x)
    except RuntimeError:  # a network that looks its inputs up in an embedding
        return x.round().long()
    return x


def _edits(concepts: ConceptSet, rows: int) -> Tensor:
    """In turn, a row with some columns set, one with every concept answered, and one unedited."""
    soft = concepts.activate(torch.randn(rows, concepts.width))
    edits = soft.where(torch.rand_like(soft) < 0.5, torch.nan)
    edits[1::3], edits[2::3] = concepts.rounded(soft[1::3]), torch.nan
    return edits
