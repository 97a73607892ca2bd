"""Finds a network's weights among the tensors of a checkpoint, and puts them into it."""

import logging
import re
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils.prune import BasePruningMethod

from conceptlever.core.errors import LeverError, listed
from conceptlever.models.io.checkpoint_files import Checkpoint
from conceptlever.models.io.checks.finite import check_finite_weights
from conceptlever.runtime.copying import without_wrappers

# Of several sets of weights that fit, one under these keys is taken first, and an average last.
USUAL_KEYS = ("state_dict", "model_state_dict", "model")
AVERAGE_WORDS = {"ema", "swa", "avg", "averaged", "shadow", "teacher"}
# A tensor that the network lacks belongs to its training, if one of these words is in its name.
TRAINING_WORDS = {
    *("loss", "losses", "criterion", "ce", "bce", "metric", "metrics", "best", "score"),
    *("acc", "accuracy", "auc", "auroc", "f1", "precision", "recall", "confmat", "train", "val"),
    *("optimizer", "scheduler", "scaler", "callbacks", "loops", "hyper", "rng", "epoch", "step"),
    *AVERAGE_WORDS,
}

log = logging.getLogger(__name__)


def load_checkpoint(module: nn.Module, checkpoint: Checkpoint) -> None:
    """Load the set of weights that fits. Say which, if several do, and what else is left out."""
    ours, tensors, path = module.state_dict(), checkpoint.tensors, checkpoint.path
    sets = _weight_sets(ours, tensors)
    prefix, names = next(iter(sets.items()))
    used = {name for found in sets.values() for name in found.values()}
    layers = {key.partition(".")[0] for key in _unwrapped(ours)}
    weights, beside = {key: tensors[name] for key, name in names.items()}, []
    for name in (name for name in tensors if name not in used):
        key = without_wrappers(name.removeprefix(prefix)) if name.startswith(prefix) else None
        if key is not None and (key.partition(".")[0] in layers or not _is_of_training(key)):
            weights.setdefault(key, tensors[name])  # as of a deeper network, which is refused
        elif not _is_of_training(name):
            beside.append(name)
    set_weights(module, weights, path)
    rivals = [
        other.rstrip(".")
        for other, found in sets.items()
        if not all(key in found and torch.equal(tensors[found[key]], weights[key]) for key in names)
    ]
    if rivals:
        log.warning(
            "Several sets of weights in %s fit the network. Those under %s were taken, and not %s. "
            "To choose, give the file as %s:%s.",
            *(path, repr(prefix.rstrip(".")) if prefix else "no key", listed(rivals)),
            *(path, rivals[0]),
        )
    if beside:
        log.warning("%s also holds %s, which the network does not use.", path, listed(beside, 4))


def saved_outputs(module: nn.Module, checkpoint: Checkpoint, outputs: int) -> int:
    """How many outputs the checkpoint's head has, for a module that was built with `outputs`."""
    ours = module.state_dict()
    for key, name in next(iter(_weight_sets(ours, checkpoint.tensors).values())).items():
        here, there = ours[key].shape, checkpoint.tensors[name].shape
        if there and here != there and here == (outputs, *there[1:]):
            return there[0]
    return outputs


def set_weights(module: nn.Module, weights: Mapping[str, Tensor], source: Path) -> None:
    """Load every weight, or say which do not fit."""
    ours = module.state_dict()
    reshaped = [k for k in ours.keys() & weights.keys() if ours[k].shape != weights[k].shape]
    if reshaped:
        key = min(reshaped)
        raise LeverError(
            f"The weights in {source} do not fit the network: {key!r} has shape "
            f"{tuple(weights[key].shape)} there and {tuple(ours[key].shape)} here."
        )
    # Old files lack batch norm's counters. Some layers, as in MNASNet, insist on a version number.
    whole = OrderedDict({k: t for k, t in ours.items() if k.endswith("num_batches_tracked")})
    whole.update(weights)
    vars(whole).update(getattr(ours, "__dict__", {}))
    outcome = module.load_state_dict(whole, strict=False)
    if outcome.missing_keys or outcome.unexpected_keys:
        raise LeverError(
            f"The weights in {source} do not fit the network. "
            f"Missing: {listed(outcome.missing_keys, 4) or 'none'}. "
            f"Left over: {listed(outcome.unexpected_keys, 4) or 'none'}."
        )
    check_finite_weights(module, f"The weights in {source} are damaged")
    # A pruned weight is computed when its layer runs. But attention reads one without running it.
    for layer in module.modules():
        for hook in layer._forward_pre_hooks.values():
            if isinstance(hook, BasePruningMethod):
                hook(layer, ())


def _weight_sets(
    ours: Mapping[str, Tensor], tensors: Mapping[str, Tensor]
) -> dict[str, dict[str, str]]:
    """The prefixes under which most of the network's weights are found, the preferred one first.

    Each has a dict from the network's names to the checkpoint's, as in
    `{"state_dict.model.": {"fc.bias": "state_dict.model.fc.bias", ...}}`.
    """
    under, keys = defaultdict(list), _unwrapped(ours)
    for name in tensors:
        for end in (0, *(dot.end() for dot in re.finditer(r"\.", name))):
            under[name[:end]].append(name[end:])
    sets, fits = {}, {}
    for prefix, rests in under.items():
        found = {keys[k]: prefix + rest for k, rest in _unwrapped(rests).items() if k in keys}
        fitting = sum(ours[key].shape == tensors[name].shape for key, name in found.items())
        sets[prefix], fits[prefix] = found, (len(found), fitting)
    most = max(fits.values())
    best = [prefix for prefix in sets if fits[prefix] == most] if most[0] else [""]
    # "" and "module." may stand for the same tensors. The longer prefix says more.
    distinct = {tuple(sets[prefix].values()): prefix for prefix in best}.values()
    return {prefix: sets[prefix] for prefix in sorted(distinct, key=_preference)}


def _preference(prefix: str) -> tuple[bool, int]:
    places = (*USUAL_KEYS, outer := prefix.partition(".")[0])
    return bool(_words(prefix) & AVERAGE_WORDS), places.index(outer)


def _unwrapped(names: Iterable[str]) -> dict[str, str]:
    """Each name by its form without wrappers; or by itself, if two would become the same."""
    names = list(names)
    plain = {without_wrappers(name): name for name in names}
    return plain if len(plain) == len(names) else {name: name for name in names}


def _is_of_training(name: str) -> bool:
    return bool(_words(name) & TRAINING_WORDS) or bool(re.search("(class|pos)_weight", name))


def _words(name: str) -> set[str]:
    return set(re.split(r"[._]", name.lower()))
