"""`conceptlever attach`, and its options, which `run` shares."""

from dataclasses import dataclass

from cyclopts import Parameter

import conceptlever as cl
from conceptlever.cli.shared.device import with_device_flag
from conceptlever.cli.shared.networks import (
    Mean,
    Std,
    Tokenizer,
    Transform,
    Weights,
    named_network,
    named_transform,
    normalisation,
)
from conceptlever.cli.shared.options import DEFAULT_DATA_OPTIONS, Data, DataOptions, Overwrite, Seed
from conceptlever.cli.shared.output import Out, write_model


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class AttachOptions:
    """How to open a trained network, and where to probe it.

    Args:
        layer: The layer to probe: a module's name for its output, or NAME:input for its input. By
            default the input of the last linear layer.
        probe: The kind of probe: linear or nonlinear.
        distance: The distance between activations that an intervention keeps small: euclidean or
            cosine.
        gives: What the network gives: logits or probabilities. By default a final softmax or
            sigmoid is detected.
        output: The one output of a multi-label network to take, as a yes/no task: its number
            from 0, or its name.
    """

    layer: str | None = None
    weights: Weights = None
    mean: Mean = None
    std: Std = None
    transform: Transform = None
    tokenizer: Tokenizer = None
    probe: str = "linear"
    distance: str = "euclidean"
    gives: str | None = None
    output: str | None = None

    def attach(self, network: str, data: "cl.ConceptData", seed: int) -> "cl.LeverModel":
        return cl.attach(
            named_network(network),
            self.layer,
            data,
            weights=self.weights,
            normalise=normalisation(self.mean, self.std),
            transform=named_transform(self.transform),
            tokenizer=self.tokenizer,
            probe=self.probe,
            distance=self.distance,
            seed=seed,
            gives=self.gives,
            output=self.output,
        )


DEFAULT_ATTACH_OPTIONS = AttachOptions()


@with_device_flag
def attach(
    data: Data,
    *,
    network: str,
    out: Out,
    attaching: AttachOptions = DEFAULT_ATTACH_OPTIONS,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> None:
    """Make a trained network correctable, by fitting a concept probe on one of its layers.

    The network's own predictions do not change. An intervention moves that layer's activation until
    the probe predicts the given concepts.

    Args:
        network: module:factory or file.py:factory, a function that builds the network; timm:NAME or
            torchvision:NAME, with --weights; or hf:NAME or the folder of a Hugging Face classifier.
    """
    write_model(
        lambda: options.make_from(data, lambda rows: attaching.attach(network, rows, seed)),
        out,
        overwrite,
    )
