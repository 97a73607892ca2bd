"""The two synthetic data sets of Laguna et al. (2024), in which concepts settle a yes/no class."""

from dataclasses import replace

import numpy as np
from sklearn.datasets import make_low_rank_matrix, make_spd_matrix

from conceptlever.data.concept_data import ConceptData
from conceptlever.data.splits import assign_splits

# For each: the ratio of all concepts to the observed ones, and the concept network's rank.
GENERATORS = {"bottleneck": (1, 100), "incomplete": (4, 1000)}


def synthetic_data(
    name: str, seed: int = 0, rows: int = 50_000, inputs: int = 1500, concepts: int = 30
) -> ConceptData:
    """Correlated normal inputs; concepts from one random network, and the class from another.

    In "bottleneck" the concepts given are all that the class depends on. In "incomplete" they
    are a quarter of it.
    """
    random = np.random.RandomState(seed)
    multiple, rank = GENERATORS[name]
    root = np.linalg.cholesky(make_spd_matrix(inputs, random_state=random)).astype(np.float32)
    # The paper also draws the means, which standardising takes off again.
    x = np.random.default_rng(seed).standard_normal((rows, inputs), np.float32) @ root.T
    x -= x.mean(0)
    x /= x.std(0)
    hidden = _above_median(x, multiple * concepts, rank, random)
    labels = _above_median(hidden, 1, 100, random)[:, 0]
    data = ConceptData.from_tensors(
        x, labels, hidden[:, :concepts], split=assign_splits(None, labels)
    )
    note = f"Generated with seed {seed}, as Laguna et al. (2024) describe."
    return replace(data, name=f"synthetic {name}", notes=(note,))


def _above_median(
    x: np.ndarray, outputs: int, rank: int, random: np.random.RandomState
) -> np.ndarray:
    """1 where a random network of three low-rank matrices gives its column's median or more."""
    middle = (x.shape[1] + outputs) // 2
    for layer, width in enumerate((middle, middle, outputs)):
        matrix = make_low_rank_matrix(x.shape[1], width, effective_rank=rank, random_state=random)
        x = (np.maximum(x, 0) if layer else x) @ matrix.astype(np.float32)
    return (x >= np.median(x, axis=0)).astype(np.float32)
