"""Plant a shortcut in WBCAtt's images, and see whether the audit names it unasked.

    python benchmarks/shortcuts.py WBCATT_FOLDER OUT [--seeds 0 1 2]

A green corner is painted on most monocytes and on few other cells, and given as a concept. One
network learns from the painted images, and one from the clean ones. Both then get a lever from
the painted data, and are audited on it. The models are kept in OUT, and used again.
"""

import argparse
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import conceptlever as cl

CLASSES, SIZE, CORNER, GREEN = 5, 32, 5, (0.0, 1.0, 0.0)
ON_MONOCYTES, ON_OTHERS = 0.95, 0.01
EPOCHS, BATCH = 20, 50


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments, columns = parser.parse_args(), {}
    for seed in arguments.seeds:
        clean, painted = clean_and_painted(arguments.data, seed)
        for name, learnt_from in (("painted", painted), ("clean", clean)):
            model = model_of(arguments.out / f"{name}-{seed}", learnt_from, painted, seed)
            columns[f"{name} {seed}"] = measure(model, clean, painted)
    print(pd.DataFrame(columns).T.to_string())


if __name__ == "__main__":
    main()
