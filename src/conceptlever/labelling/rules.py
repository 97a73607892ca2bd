"""The rules that turn similarities into yes and no. Each gives N x K truth values."""

from collections.abc import Sequence

from torch import Tensor

from conceptlever.labelling.encoder import Encoder

# In standard deviations. Chosen on CUB's training rows by benchmarks/labelling.py.
THRESHOLD = 0.75
# With fewer, the mean over the phrases is mostly the phrase itself: two would mirror each other.
FEWEST_TO_CENTRE = 5


def by_negation(encoder: Encoder, images: Tensor, phrases: Sequence[str], _: Tensor) -> Tensor:
    """Yes where the image is at least as like the phrase as like "not" and the phrase."""
    lean = encoder.phrases(phrases) - encoder.phrases([f"not {phrase}" for phrase in phrases])
    return images @ lean.T >= 0


def by_comparison(
    encoder: Encoder, images: Tensor, phrases: Sequence[str], compared: Tensor
) -> Tensor:
    """Yes where the phrase fits the image much better than it fits the `compared` ones (a mask)."""
    similarity = images @ encoder.phrases(phrases).T
    if len(phrases) >= FEWEST_TO_CENTRE:
        similarity = centred(similarity)
    return standardised(similarity, compared) > THRESHOLD


def centred(similarity: Tensor) -> Tensor:
    """Some images are close to every phrase, which says nothing about any one of them."""
    return similarity - similarity.mean(1, keepdim=True)


def standardised(similarity: Tensor, compared: Tensor) -> Tensor:
    return (similarity - similarity[compared].mean(0)) / similarity[compared].std(0)


RULES = {"relative": by_comparison, "negation": by_negation}
