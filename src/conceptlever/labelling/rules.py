"""The rules that turn similarities into yes and no. Each gives N x K truth values."""

from collections.abc import Sequence

from torch import Tensor

from conceptlever.data.images import Images
from conceptlever.labelling.encoder import Encoder

FEWEST_COMPARED = 20
THRESHOLD = 0.75


def by_negation(encoder: Encoder, images: Images, phrases: Sequence[str], _: Tensor) -> Tensor:
    """Yes where the image is at least as like the phrase as like "not" and the phrase."""
    lean = encoder.phrases(phrases) - encoder.phrases([f"not {phrase}" for phrase in phrases])
    return encoder.images(images) @ lean.T >= 0


def by_comparison(
    encoder: Encoder, images: Images, phrases: Sequence[str], compared: Tensor
) -> Tensor:
    embedded = encoder.phrases(phrases)
    return standing(encoder.images(images) @ embedded.T, compared) > THRESHOLD


def standing(similarity: Tensor, compared: Tensor) -> Tensor:
    return (similarity - similarity[compared].mean(0)) / similarity[compared].std(0)


RULES = {"relative": by_comparison, "negation": by_negation}
