"""`compare`: several methods, each from several seeds, in one table."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cache, partial
from typing import Any

import pandas as pd
from torch import nn

from conceptlever.core.arguments import as_list
from conceptlever.core.errors import LeverError, argument, listed, unknown_name
from conceptlever.data.concept_data import ConceptData
from conceptlever.interventions.curves import labelled_evaluation, labelled_rows, scores_of
from conceptlever.interventions.simulation import InterventionPlan, run_interventions
from conceptlever.methods.method import METHODS
from conceptlever.methods.train import train
from conceptlever.methods.tune import tune
from conceptlever.metrics.classes import Calibration, every_row
from conceptlever.metrics.concepts import concept_quality
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.models.base import LeverModel, require_lever
from conceptlever.runtime.devices import Device, using_device
from conceptlever.runtime.isolation import isolated
from conceptlever.runtime.progress import track


def compare(
    data: ConceptData,
    methods: Sequence[Any] | Mapping[str, Any],
    *,
    seeds: int | Sequence[int] = 3,
    split: str = "test",
    device: Device = None,
    **settings: Any,
) -> pd.DataFrame:
    """Train each method from each seed, and give every figure's mean and standard deviation.

    The table has a row for each method, and the columns (figure, "mean") and (figure, "sd"). The
    figures are `accuracy`, `auroc`, `aupr` and `brier` without interventions; `concept_auroc`;
    `accuracy_half_corrected`, with a random half of each row's concepts set to the truth; and
    `corrected_accuracy` and `intervenability`, with all of them set. All seeds use the same
    split, so "sd" shows the spread of training, and not that of drawing other rows. Rows
    without any concept label are left out of every figure.

    Args:
        methods: A list, or a dict from the rows' names. Each is a method or a model class that
            `train` takes; the name of a method of `tune`, which then tunes the seed's "blackbox";
            or a function that returns a model, called as `make(data, seed=seed, **settings)`.
            For a loss of your own, that is `functools.partial(train, method=..., loss=...)`.
        seeds: The seeds, or how many.
        split: The rows to measure on. To choose between methods, use "val". The methods of `tune`
            learn from those rows, so they can be measured only on "test".
        settings: Further arguments for `train`, such as `backbone` or `epochs`. Every method
            gets them.
    """
    seeds = list(range(seeds)) if isinstance(seeds, int) else as_list(seeds)
    if not seeds or len(set(seeds)) < len(seeds):
        raise LeverError(f"{argument('seeds')} needs at least one seed, and none twice.")
    if "loss" in settings:
        raise LeverError(
            "A loss would replace that of every method, which would keep its name in the table. "
            'Give it to one alone, as in {"mine": partial(train, loss=loss), "cbm": "cbm"}.'
        )
    black_box = cache(lambda seed: train(data, "blackbox", seed=seed, **settings))
    makers = {
        name: _maker(m, data, split, black_box, settings) for name, m in _by_name(methods).items()
    }
    if not len(data.rows(split)):
        raise LeverError(f"The data has no {split} rows with a class to measure on.")
    rows = []
    with using_device(device):
        for seed in seeds:
            for name in track(list(makers), f"Seed {seed}"):
                require_lever(model := makers[name](seed=seed))
                with isolated(seed):
                    labelled = labelled_rows(labelled_evaluation(model, data, split))
                    run = measured_run(labelled, (0.0, 0.5, 1.0))
                rows.append({"method": name, **_figures(run)})
            black_box.cache_clear()
    runs = pd.DataFrame(rows).set_index("method").astype(float)
    return runs.groupby("method", sort=False).agg(["mean", "std"]).rename(columns={"std": "sd"})


def measured_run(
    evaluation: Evaluation, shares: tuple[float, ...], policies: Sequence[str] = ("random",)
) -> dict[str, Any]:
    """One trained model's intervention curves, calibration and concept scores."""
    model, state, labels = evaluation.model, evaluation.state, evaluation.labels
    curves = {}
    for policy in policies:
        plan = InterventionPlan(policy, shares=shares, max_policy_calls=1)
        curve = run_interventions(model, state, evaluation.truth, labels, plan)
        curves[policy] = [scores_of(evaluation, logits, None) for logits in curve]
    (calibration,) = Calibration.of_classes(evaluation.logits, labels, every_row(labels))
    run = {"curves": curves, "calibration": asdict(calibration)}
    if model.reads_concepts:
        quality = concept_quality(model.concept_set, model.read(state), evaluation.truth)
        run["concepts"] = {k: getattr(quality, k).nanmean() for k in ("auroc", "aupr", "brier")}
    return run


def _figures(run: dict[str, Any]) -> dict[str, Any]:
    unedited, half, whole = run["curves"]["random"]
    return {
        **{key: unedited[key] for key in ("accuracy", "auroc", "aupr", "brier")},
        "concept_auroc": float(run["concepts"]["auroc"]) if "concepts" in run else None,
        "accuracy_half_corrected": half["accuracy"],
        "corrected_accuracy": whole["accuracy"],
        "intervenability": whole["intervenability"],
    }


def _by_name(methods: Sequence[Any] | Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(methods, Mapping):
        given = as_list(methods)
        methods = {m if isinstance(m, str) else _name_of(m): m for m in given}
        if len(methods) < len(given):
            raise LeverError("Two methods have the same name. Name them in a dict.")
    if not methods:
        raise LeverError("Name at least one method to compare.")
    return methods


def _name_of(method: Any) -> str:
    method = method.func if isinstance(method, partial) else method
    if isinstance(method, Mapping):
        return str(method.get("name"))
    return getattr(method, "name", None) or getattr(method, "__name__", repr(method))


def _maker(
    method: Any,
    data: ConceptData,
    split: str,
    black_box: Callable[[int], LeverModel],
    settings: dict[str, Any],
) -> Callable[..., LeverModel]:
    """A function of `seed` that makes the model."""
    if isinstance(method, str):
        known = [name for name, kind in METHODS.items() if {"train", "tune"} & {*kind.used_by}]
        if method not in known:
            raise unknown_name("method", method, known)
        if method == "blackbox":
            return lambda seed: black_box(seed)
        if "train" not in METHODS[method].used_by:
            if split != "test":
                raise LeverError(
                    f"{method!r} learns from the validation rows as well as the training rows, so "
                    f"its figures there would be too good. Use {argument('split', 'test')}."
                )
            return lambda seed: tune(black_box(seed), data, method, seed=seed)
    if isinstance(method, nn.Module):
        raise LeverError("`compare` trains its models. To compare trained ones, use `audit`.")
    inner = method.func if isinstance(method, partial) else method
    if not callable(inner) or isinstance(inner, type):
        return partial(train, data, method, **settings)
    try:
        inspect.signature(method).bind(data, seed=0, **settings)
    except TypeError as error:
        raise LeverError(
            f"A function among the methods must take the data, and the keywords "
            f"{listed(['seed', *settings])}, so that all train alike. One does not: {error}."
        ) from error
    return partial(method, data, **settings)
