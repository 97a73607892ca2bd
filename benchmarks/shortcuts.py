"""Plant a shortcut in WBCAtt's images. Does the audit name it unasked, and does `erase` mend it?

    python benchmarks/shortcuts.py WBCATT_FOLDER OUT [--seeds 0 1 2] [--parts audit erase]

A green corner is painted on most monocytes and on few other cells, and given as a concept. One
network learns from the painted images, and one from the clean ones. Both then get a lever from
the painted data, and are audited on it. The models are kept in OUT, and used again.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from unittest import mock

import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import conceptlever as cl

CLASSES, SIZE, CORNER, GREEN = 5, 32, 5, (0.0, 1.0, 0.0)
ON_MONOCYTES, ON_OTHERS = 0.95, 0.01
EPOCHS, BATCH = 20, 50
PARTS = ("audit", "erase")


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


def small_cnn() -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in pairwise((3, 16, 32, 64)):
        layers += [nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU()]
    dense = nn.Linear(64 * (SIZE // 8) ** 2, 64), nn.ReLU(), nn.Linear(64, CLASSES)
    return nn.Sequential(*layers, nn.Flatten(), *dense)


def trained_network(data: cl.ConceptData, seed: int) -> nn.Module:
    """It learns the classes alone, and sees no concept."""
    torch.manual_seed(seed)
    network, rows = small_cnn(), data.rows("train")
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    steps = EPOCHS * len(rows.split(BATCH))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps)
    for _ in range(EPOCHS):
        for batch in rows[torch.randperm(len(rows))].split(BATCH):
            optimiser.zero_grad()
            F.cross_entropy(network(data.inputs.take(batch)), data.labels[batch]).backward()
            optimiser.step()
            schedule.step()
    return network.eval()


def model_of(
    folder: Path, learnt_from: cl.ConceptData, painted: cl.ConceptData, seed: int
) -> cl.LeverModel:
    if not folder.exists():
        cl.attach(trained_network(learnt_from, seed), data=painted, seed=seed).save(folder)
    return cl.load(folder, network=small_cnn())


def measure(model: cl.LeverModel, clean: cl.ConceptData, painted: cl.ConceptData) -> dict[str, str]:
    rows = clean.rows("test")
    x, labels = clean.inputs.take(rows), clean.labels[rows]
    is_monocyte = labels == clean.classes.index("Monocyte")
    never, always = (
        model.predict(with_corner(x, torch.full_like(is_monocyte, on))).logits.argmax(1) == labels
        for on in (False, True)
    )
    entry = cl.audit(model, painted, attack_rows=0, spurious="corner").models[0]
    findings = [(finding["id"], finding["text"]) for finding in entry["findings"]]
    dominant = [text.split("'")[1] for kind, text in findings if kind == "dominant-concept"]
    shares = cl.reliance(model, painted)["flip_share"]
    worst = entry["figures"]["worst_group_accuracy"]
    return {
        "accuracy, as painted": f"{entry['accuracy']:.1%}",
        "monocyte recall, no corners": f"{never[is_monocyte].float().mean():.0%}",
        "accuracy, corners on all": f"{always.float().mean():.0%}",
        "named as dominant": ", ".join(dominant) or "none",
        "flip share of the corner": f"{shares['corner']:.0%}",
        "largest flip share": f"{shares.iloc[0]:.0%}, {shares.index[0]}",
        "worst group": f"{worst['value']:.0%} of {worst['n']}",
        "worst group is serious": str("worst-group" in dict(findings)),
    }


def remedies(
    model: cl.LeverModel, painted: cl.ConceptData, seed: int
) -> Iterator[tuple[str, cl.LeverModel, dict[str, str] | None]]:
    """Each remedy's name, its model, and the edits that it makes."""
    erase = partial(cl.erase, model, painted, "corner", seed=seed, show=False)
    yield "as trained", model, None
    yield "the edit corner=no", model, {"corner": "no"}
    with mock.patch("conceptlever.methods.recipes.erasing.fit_eraser"):
        weighted = erase(train_backbone=False)
    yield "group weights alone", weighted, None
    yield "erase, frozen backbone", erase(train_backbone=False), None
    yield "erase", erase(), None


def scores(
    model: cl.LeverModel,
    edits: dict[str, str] | None,
    clean: cl.ConceptData,
    painted: cl.ConceptData,
) -> dict[str, float]:
    """On the test rows as painted, with no corners, and with corners on all."""
    rows = clean.rows("test")
    x, labels = clean.inputs.take(rows), clean.labels[rows]
    is_monocyte = labels == clean.classes.index("Monocyte")
    inputs = painted.inputs.take(rows), x, with_corner(x, torch.ones_like(is_monocyte))
    predictions = [model.predict(images, edits) for images in inputs]
    as_painted, never, always = (p.logits.argmax(1) == labels for p in predictions)
    absent, present = (p.concepts[:, model.concept_names.index("corner")] for p in predictions[1:])
    shares = {
        "accuracy, as painted": as_painted,
        "monocyte recall, no corners": never[is_monocyte],
        "accuracy, corners on all": always,
        "corner read rightly": torch.cat([absent < 0.5, present > 0.5]),
    }
    return {name: 100 * right.float().mean().item() for name, right in shares.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments, audits, mended = parser.parse_args(), {}, {}
    for seed in arguments.seeds:
        clean, painted = clean_and_painted(arguments.data, seed)
        models = {
            name: model_of(arguments.out / f"{name}-{seed}", learnt_from, painted, seed)
            for name, learnt_from in (("painted", painted), ("clean", clean))
        }
        if "audit" in arguments.parts:
            audits |= {f"{name} {seed}": measure(m, clean, painted) for name, m in models.items()}
        if "erase" in arguments.parts:
            for name, model, edits in remedies(models["painted"], painted, seed):
                mended[name, seed] = scores(model, edits, clean, painted)
            mended["never saw a corner", seed] = scores(models["clean"], None, clean, painted)
    if audits:
        print(pd.DataFrame(audits).T.to_string())
    if mended:
        table = pd.DataFrame(mended).T
        print(table.round(1).to_string())
        print(table.groupby(level=0, sort=False).mean().round(1).to_string())


if __name__ == "__main__":
    main()
