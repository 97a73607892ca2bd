"""Concept attacks on an undefended model: do they work, and do they transfer to other models?"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.attacks.concepts.distance import concept_distance
from conceptlever.attacks.concepts.transfer import transfer
from conceptlever.fitting.loop import fit
from conceptlever.methods.recipes.spectra import Spectra
from conceptlever.metrics.intervals import Estimate, median_of, share_of
from conceptlever.models.kinds.bottleneck import BottleneckModel
from conceptlever.models.state import State, take
from conceptlever.runtime.devices import work_device
from conceptlever.runtime.files import write_text
from conceptlever.runtime.isolation import isolated
from conceptlever.runtime.progress import track
from conceptlever.solvers.flip.result import Flip
from conceptlever.studies.spectra.trainer import SpectraTrainer

# Rows for the attacks on the nonlinear head, which are solved one by one.
NONLINEAR_ROWS = 300

ModelAndState = tuple[BottleneckModel, State]


def study_transfer(
    first: SpectraTrainer, second: SpectraTrainer, folder: Path, seeds: Sequence[int]
) -> None:
    """Write a file of test-row figures for each seed that has none in `folder` yet."""
    for seed in track(seeds, "Transferring attacks"):
        if (path := folder / f"transfer-{seed}.json").exists():
            continue
        linear, other = (trainer.train(Spectra(0.0), seed) for trainer in (first, second))
        evaluation = first.measure(linear, "test").evaluation
        state, labels = evaluation.state, evaluation.labels
        other_state = second.measure(other, "test").evaluation.state
        with isolated(seed):
            source, nonlinear = (linear, state), (_with_mlp_head(linear, first), state)
            victims = {
                "an MLP head on the same concepts": nonlinear,
                f"a model on {second.setup['backbone']}": (other, other_state),
            }
            rates = [
                {"to": name, "attack": method, **asdict(rate)}
                for name, victim in victims.items()
                for method in ("exact", "single", "pinv")
                for rate in transfer(source, victim, labels, method)
            ]
            attacks = list(_compare_attacks(source, nonlinear, labels))
        content = {"transfer": rates, "attacks": attacks}
        write_text(path, json.dumps(content, indent=1, allow_nan=False))


def _with_mlp_head(linear: BottleneckModel, trainer: SpectraTrainer) -> BottleneckModel:
    """The same concept predictor, under a head that is trained on what it predicts."""
    model = BottleneckModel(linear.schema, linear.backbone, head="mlp").to(work_device())
    model.probe = linear.probe
    train = trainer.measure(model.requires_grad_(False).eval(), "train").evaluation
    state, labels = train.state, train.labels

    def loss(at: Tensor, epoch: float) -> Tensor:
        return F.cross_entropy(model.decide(take(state, at)), labels[at])

    fit(model.head.parameters(), loss, torch.arange(len(labels)), trainer.schedule)
    return model


def _compare_attacks(
    linear: ModelAndState, nonlinear: ModelAndState, labels: Tensor
) -> Iterator[dict[str, Any]]:
    """The paper's attacks beside ours, on correctly classified rows."""
    for head, (model, state), most in (
        ("linear", linear, None),
        ("MLP", nonlinear, NONLINEAR_ROWS),
    ):
        right = (model.decide(state).argmax(1) == labels).nonzero()[:, 0]
        rows = right[torch.randperm(len(right))[:most]]
        classes = len(model.classes)
        targets = (labels[rows] + torch.randint_like(rows, 1, classes)) % classes
        for aim, target in (("any class", None), ("a random class", targets)):
            flips = {
                method: concept_distance(model, take(state, rows), target, method=method)
                for method in ("exact", "single", "pinv")
            }
            for method, flip in flips.items():
                assert flip is not None
                assert flips["exact"] is not None
                figures = {k: asdict(v) for k, v in _attack_figures(flip, flips["exact"]).items()}
                name = "iterated" if (head, method) == ("MLP", "exact") else method
                yield {"head": head, "aim": aim, "attack": name, **figures}


def _attack_figures(flip: Flip, ours: Flip) -> dict[str, Estimate]:
    both = flip.distance.isfinite() & ours.distance.isfinite()
    return {
        "reached": share_of(flip.reached),
        "in_range": share_of(flip.in_range),
        "length": median_of((flip.distance / ours.distance)[both]),
    }
