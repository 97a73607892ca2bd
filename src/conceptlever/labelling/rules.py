"""The rules that turn cosine similarities into yes and no. Each gives N x K booleans."""

from collections.abc import Sequence

from torch import Tensor

from conceptlever.labelling.vision_language import VisionLanguageModel

# A z-score. Chosen on CUB's training rows by benchmarks/labelling.py.
THRESHOLD = 0.75
# With fewer phrases, their mean is dominated by each phrase itself. Two centred phrases would
# always get opposite scores.
FEWEST_TO_CENTRE = 5


def negation_rule(
    encoder: VisionLanguageModel, images: Tensor, phrases: Sequence[str], _: Tensor
) -> Tensor:
    """Yes where similarity(image, phrase) ≥ similarity(image, "not " + phrase)."""
    direction = encoder.embed_phrases(phrases) - encoder.embed_phrases(
        [f"not {phrase}" for phrase in phrases]
    )
    return images @ direction.T >= 0


def relative_rule(
    encoder: VisionLanguageModel, images: Tensor, phrases: Sequence[str], compared: Tensor
) -> Tensor:
    """Yes where the similarity's z-score is above `THRESHOLD`.

    Each phrase's mean and standard deviation come from the `compared` images (a mask).
    """
    similarity = images @ encoder.embed_phrases(phrases).T
    if len(phrases) >= FEWEST_TO_CENTRE:
        similarity = centred(similarity)
    return standardised(similarity, compared) > THRESHOLD


def centred(similarity: Tensor) -> Tensor:
    """Subtract each image's mean over the phrases, as some images are close to all of them."""
    return similarity - similarity.mean(1, keepdim=True)


def standardised(similarity: Tensor, compared: Tensor) -> Tensor:
    return (similarity - similarity[compared].mean(0)) / similarity[compared].std(0)


RULES = {"relative": relative_rule, "negation": negation_rule}
