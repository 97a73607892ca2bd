"""For `attach`: pairs a network's outputs with the data's classes, and checks that they fit."""

import logging
import re
from dataclasses import replace
from functools import partial
from numbers import Integral

import numpy as np
import torch
from torch import Tensor

from conceptlever.core.arguments import as_list
from conceptlever.core.errors import LeverError, argument, listed, unknown_name
from conceptlever.data.concept_data import ConceptData
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.metrics.class_order import better_order, commonest_share
from conceptlever.metrics.intervals import share_of
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.backbones.outputs import LOGITS, Outputs
from conceptlever.models.backbones.squashing import SAMPLE_ROWS, find_outputs
from conceptlever.models.io.networks import Network
from conceptlever.models.state import row_blocks, take

# The attributes in which networks list the names of their outputs.
NAME_LISTS = ("pathologies", "class_names", "classes", "label_names", "labels")
# Yes/no outputs count as one classifier's if exactly one says yes on this share of the rows.
ONE_HOT_SHARE = 0.85
# With fewer rows, an accuracy near chance says little about the network.
FEWEST_ROWS = 20

log = logging.getLogger(__name__)


def read_outputs(
    whole: Backbone, network: Network, gives: str | None, output: int | str | None
) -> Outputs:
    """How the network's output becomes class logits. The last two arguments are `attach`'s."""
    sample = network.data.inputs.take(_rows_of_each_class(network.data))
    run = partial(whole.run, whole.prepare(sample))
    outputs, problem = find_outputs(run, gives), network.config.get("problem_type")
    logits = outputs.before_squashing(run)
    if problem == "regression" and (output is not None or gives == LOGITS):
        log.warning("This is a regression network. Its output is read as a logit, with 0 as even.")
    if outputs.column is not None:  # the network takes one column of its probabilities itself
        _output_index(output or 0, [], 1)
        return outputs
    if output is not None:
        column = _output_index(output, _output_names(network), logits.shape[1])
        exclusive = outputs.exclusive or problem == "single_label_classification"
        return replace(outputs, column=column, exclusive=exclusive)
    if gives is None:
        squashed_apart = outputs.gives != LOGITS and not outputs.exclusive
        _check_is_classifier(network, logits, squashed_apart)
    return outputs


def _rows_of_each_class(data: ConceptData) -> Tensor:
    """A few training or validation rows, taken from the classes in turn."""
    rows = data.rows("train", "val")
    if not len(rows):
        return torch.arange(min(len(data), SAMPLE_ROWS))  # `TrainingSet` will refuse the data
    labels, order = data.labels[rows].sort(stable=True)
    turn = torch.arange(len(rows)) - torch.searchsorted(labels, labels)
    return rows[order[turn.argsort(stable=True)[:SAMPLE_ROWS]]]


def _check_is_classifier(network: Network, logits: Tensor, ends_in_sigmoid: bool) -> None:
    problem, count = network.config.get("problem_type"), logits.shape[1]
    names = _output_names(network)
    choices = listed(names) if names else f"0 to {count - 1}" if count > 1 else "0"
    take_one = f"Take one output as a yes/no task with {argument('output')}: {choices}."
    if problem == "regression":
        raise LeverError(
            "The network's problem_type is 'regression', so it gives scores, not class logits. "
            f"{take_one} A score above 0 then means yes."
        )
    if count == 1 and len(classes := network.data.classes) > 2:
        raise LeverError(
            "The network gives one number, as for a yes/no task or a regression, but the data has "
            f"{len(classes)} classes: {listed(classes)}. It must give a logit for each."
        )
    if count == 1 or not (ends_in_sigmoid or problem == "multi_label_classification"):
        return
    why = "ends in a sigmoid" if ends_in_sigmoid else f"has the problem_type {problem!r}"
    text = f"The network {why}, so each of its {count} outputs is a yes or no of its own."
    if count != len(network.data.classes):
        raise LeverError(f"{text} This is a multi-label network. {take_one}")
    if ((logits > 0).sum(1) == 1).float().mean() < ONE_HOT_SHARE:
        gives = argument("gives", "probabilities" if ends_in_sigmoid else LOGITS)
        raise LeverError(
            f"{text} This is a multi-label network. {take_one} Or say {gives}, to take the largest "
            "output as the class."
        )
    log.warning(
        "%s The largest is taken as the class. For a multi-label network, take one with %s.",
        text,
        argument("output"),
    )


def _output_names(network: Network) -> list[str]:
    if id2label := network.config.get("id2label"):
        names = [str(id2label[key]) for key in sorted(id2label, key=int)]
        return [] if all(re.fullmatch(r"LABEL_\d+", name) for name in names) else names
    lists = (getattr(network.module, name, None) for name in NAME_LISTS)
    named = (as_list(each) for each in lists if isinstance(each, list | tuple | np.ndarray))
    return next((each for each in named if all(isinstance(name, str) for name in each)), [])


def _output_index(output: int | str, names: list[str], count: int) -> int:
    folded = [_folded(name) for name in names] if len(names) == count else []
    if isinstance(output, str) and not output.strip().isdecimal():
        if folded.count(_folded(output)) == 1:
            return folded.index(_folded(output))
        if folded and _folded(output) not in folded:
            raise unknown_name("output", output, names)
    elif isinstance(output, str | Integral) and not isinstance(output, bool):
        index = int(output)
        if index in range(count):
            if str(index) in folded and folded[index] != str(index):
                log.warning(
                    "Output %d is taken by its number. It is named %r.", index, names[index]
                )
            return index
    raise LeverError(
        f"{argument('output')} must be a number from 0 to {count - 1}"
        f"{' or a name that only one output has' if folded else ''}, not {output!r}."
    )


def paired_classes(network: Network, backbone: Backbone, output: int | str | None) -> ConceptData:
    """The network's data, with its classes in the order of the backbone's logits."""
    data, names = network.data, _output_names(network)
    count = backbone.run_tail(backbone(network.example)).shape[1]
    if output is not None:
        column = backbone.outputs.column or 0
        return _as_no_and_yes(data, names[column] if column < len(names) else str(column))
    data = _in_class_order(data, names if network.config else [])
    if count != len(data.classes):
        one = f" Or take one output of a multi-label network with {argument('output')}."
        raise LeverError(
            f"The network gives {count} logits, but the data has {len(data.classes)} classes: "
            f"{listed(data.classes)}. List the network's classes in order with "
            f"{argument('classes')}.{one if len(data.classes) == 2 else ''}"
        )
    return data


def _as_no_and_yes(data: ConceptData, name: str) -> ConceptData:
    """The second class stands for yes, unless the first has the output's name."""
    if len(data.classes) != 2:
        raise LeverError(
            f"{argument('output')} makes a yes/no task, but the data has {len(data.classes)} "
            f"classes: {listed(data.classes)}. Choose a yes/no column with {argument('label')}."
        )
    if not name.isdecimal() and _folded(data.classes[0]) == _folded(name):
        data = data.aligned_to(replace(data.schema, classes=data.classes[::-1]))
    log.warning("Output %r is read as %r when high, and else as %r.", name, *data.classes[::-1])
    return data


def _in_class_order(data: ConceptData, names: list[str]) -> ConceptData:
    """The data with its classes in the network's order, if the network names its classes."""
    if len(names) < 2:
        return data
    theirs = [_folded(name) for name in names]
    places = {c: theirs.index(_folded(c)) for c in data.classes if theirs.count(_folded(c)) == 1}
    if len(set(places.values())) == len(data.classes):
        # ImageNet has two classes called "crane".
        classes = [f"{n} ({i})" if names.count(n) > 1 else n for i, n in enumerate(names)]
        for name, place in places.items():
            classes[place] = name
        return data.aligned_to(replace(data.schema, classes=tuple(classes)))
    if len(names) != len(data.classes) or any(data.classes[i] != c for c, i in places.items()):
        raise LeverError(
            f"The data has classes that the network does not name: "
            f"{listed(c for c in data.classes if c not in places)}. The network has "
            f"{listed(names)}. List the data's names for all of these, in order, with "
            f"{argument('classes')}."
        )
    pairs = (f"{ours} = {name}" for ours, name in zip(data.classes, names, strict=True))
    log.warning(
        "The classes are paired in order: %s. %s changes that.", listed(pairs), argument("classes")
    )
    return data


def _folded(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())


@torch.no_grad()
def report_accuracy(training: TrainingSet) -> None:
    """Print the network's accuracy, and warn of another class order or of no skill at all."""
    blocks = map(training.features, training.blocks(torch.arange(len(training.rows))))
    parts = (take(block, part) for block in blocks for part in row_blocks(block))
    predicted = torch.cat([training.backbone.run_tail(part).argmax(1) for part in parts]).cpu()
    labels, data = training.labels.cpu(), training.data
    splits = [("training", training.train), ("validation", training.val)]
    figures = (
        f"{(predicted[at] == labels[at]).double().mean():.1%} on {len(at):,} {name} rows"
        for name, at in splits
        if len(at)
    )
    log.warning("The network's accuracy is %s.", ", and ".join(figures))
    order = better_order(predicted.numpy(), labels.numpy(), data.classes)
    guessing = commonest_share(labels.numpy())
    if order and order.significant:
        log.warning(
            "%s If it is the network's, load the data with %s (or number the labels of tensors in "
            "that order), and start again.",
            order.text,
            order.as_argument,
        )
    elif len(labels) >= FEWEST_ROWS and (share_of(predicted == labels).low or 0) <= guessing < 1:
        steps = ["transform", "normalise"] if data.inputs.are_images else ["normalise"]
        log.warning(
            "That is not clearly better than always giving the commonest class (%.1f%%). Check "
            "that the inputs get the network's own preprocessing (%s), that its weights are the "
            "trained ones, and that its outputs are in the order of the classes.",
            100 * guessing,
            " or ".join(map(argument, ["tokenizer"] if data.inputs.are_text else steps)),
        )
