"""The demo's data: scikit-learn's 8 x 8 handwritten digits, with stroke concepts."""

from dataclasses import replace

import torch

from conceptlever.data.concept_data import ConceptData
from conceptlever.data.splits import assign_splits

# The digits that have each stroke. No two digits have the same set.
STROKES = {
    "loops=none": "123457",
    "loops=one": "069",
    "loops=two": "8",
    "flat top bar": "57",
    "flat bottom bar": "2",
    "rounded top": "02389",
    "rounded bottom": "035689",
    "straight stem": "1479",
    "diagonal stroke": "247",
    "crossing in the middle": "3456789",
    "upper left stroke": "045689",
    "upper right stroke": "023789",
    "lower left stroke": "0268",
}
NOTES = (
    "Images: handwritten digits collected by E. Alpaydin and C. Kaynak (UCI, CC BY 4.0), as "
    "shipped with scikit-learn.",
    "The stroke concepts are model-labelled: they are defined once for each class, and nobody "
    "checked them against each image.",
)


def load_digits() -> ConceptData:
    # Imported here, as it would add a second or two to the reading of any other data.
    from sklearn.datasets import load_digits as load_sklearn_digits

    digits = load_sklearn_digits()
    labels = torch.tensor(digits.target)
    by_class = torch.tensor([[str(d) in have for have in STROKES.values()] for d in range(10)])
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    data = ConceptData.from_tensors(
        images,
        labels,
        by_class[labels],
        concept_names=list(STROKES),
        split=assign_splits(None, digits.target),
    )
    return replace(data, name="digits", notes=NOTES)
