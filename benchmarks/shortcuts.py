"""Plant a shortcut in WBCAtt's images, and see whether the audit names it unasked.

    python benchmarks/shortcuts.py WBCATT_FOLDER OUT [--seeds 0 1 2]

A green corner is painted on most monocytes and on few other cells, and given as a concept. One
network learns from the painted images, and one from the clean ones. Both then get a lever from
the painted data, and are audited on it. The models are kept in OUT, and used again.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

import conceptlever as cl

SIZE, CORNER, GREEN = 32, 5, (0.0, 1.0, 0.0)
ON_MONOCYTES, ON_OTHERS = 0.95, 0.01
EPOCHS = 20


def with_corner(x: Tensor, painted: Tensor) -> Tensor:
    """A copy of the images, with the corner on those that the mask `painted` selects."""
    x = x.clone()
    x[painted, :, :CORNER, :CORNER] = torch.tensor(GREEN)[:, None, None]
    return x


def clean_and_painted(folder: str, seed: int) -> tuple[cl.ConceptData, cl.ConceptData]:
    """The cells as they are; and with corners, and the further concept "corner"."""
    cells = cl.load_data(folder, image_size=SIZE)
    x = cells.inputs.take(torch.arange(len(cells)))
    chance = torch.where(cells.labels == cells.classes.index("Monocyte"), ON_MONOCYTES, ON_OTHERS)
    painted = torch.rand(len(cells), generator=torch.Generator().manual_seed(seed)) < chance
    shared = {"labels": cells.labels, "class_names": cells.classes, "split": cells.split}
    clean = cl.ConceptData.from_tensors(
        x, concepts=cells.concepts, concept_names=cells.concept_names, **shared
    )
    marked = cl.ConceptData.from_tensors(
        with_corner(x, painted),
        concepts=torch.cat([cells.concepts, painted[:, None]], dim=1),
        concept_names=[*cells.concept_names, "corner"],
        **shared,
    )
    return replace(clean, name="WBCAtt"), replace(marked, name="WBCAtt with a painted corner")


def model_of(
    folder: Path, learnt_from: cl.ConceptData, painted: cl.ConceptData, seed: int
) -> cl.LeverModel:
    if not folder.exists():
        trained = cl.train(learnt_from, "blackbox", backbone="small", epochs=EPOCHS, seed=seed)
        cl.attach(trained.backbone.network, data=painted, seed=seed).save(folder)
    return cl.load(folder)
