"""`attach`: gives a trained network a lever."""

import logging
from pathlib import Path
from typing import Any

from torch import nn

from conceptlever.core.errors import LeverError
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.inputs.transforms import Transform
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.methods.network_classes import paired_classes, read_outputs, report_accuracy
from conceptlever.methods.probe_fitting import fit_probe_and_strength
from conceptlever.models.backbones.backbone import SUGGESTED, make_backbone
from conceptlever.models.io.networks import Normalisation, open_network
from conceptlever.models.kinds.probed import ProbedModel
from conceptlever.runtime.devices import Device, reference_tensor, using_device
from conceptlever.runtime.isolation import isolated
from conceptlever.runtime.processes import on_all_ranks

log = logging.getLogger(__name__)


@on_all_ranks()
def attach(
    network: nn.Module | str | Path,
    layer: str | None = None,
    data: ConceptData | None = None,
    *,
    weights: str | Path | None = None,
    normalise: Normalisation | None = None,
    transform: Transform | None = None,
    tokenizer: Any = None,
    probe: str = "linear",
    distance: str = "euclidean",
    seed: int = 0,
    device: Device = None,
    gives: str | None = None,
    output: int | str | None = None,
) -> ProbedModel:
    """Put a concept probe on one layer of a copy of a trained network.

    With no edits, the result's logits are the network's. Its accuracy on the training and
    validation rows is printed, with a warning if another order of the classes fits far better.

    Args:
        network: Any module that gives logits or probabilities, in the order of `data.classes`;
            "timm:NAME" or "torchvision:NAME", which need `weights`; or "hf:NAME" or a folder, for
            a Hugging Face classifier, whose classes are matched by name.
        layer: A name from `network.named_modules()`, for that module's output; or "NAME:input".
            By default, what goes into the last linear layer.
        weights: A checkpoint to load first, as safetensors or saved by `torch.save`. Where several
            sets of weights in it fit, "FILE:KEY" chooses one.
        normalise: The channel means and deviations that the network expects to have been applied
            to its inputs. By default those published for its name; a module has none, unless it
            came from Hugging Face's `from_pretrained`.
        transform: What your own code applies to a PIL image in evaluation, normalisation
            included: any function that gives a tensor, or a Hugging Face processor. Its steps are
            saved with the model. By default a named network gets its published ones.
        tokenizer: For text, a Hugging Face tokenizer or its name, if not the model's own. The
            network is then called with `input_ids` and `attention_mask`, and else with the strings.
        probe: "linear", or "nonlinear", which has two hidden layers and is slower to edit through.
        distance: What an edit keeps small: "euclidean" or "cosine".
        device: Where to work. The result comes back on the device of the network.
        gives: "logits" or "probabilities". By default a final softmax or sigmoid is detected, and
            the logits that go into it are used.
        output: The one output of a multi-label network to take, as a yes/no task: its number from
            0, or its name if the network names its outputs. The data's second class is yes.
    """
    if not isinstance(data, ConceptData):
        raise LeverError("attach needs data with concept labels: attach(network, data=data).")
    with using_device(device), isolated(seed):
        ours = open_network(
            network, data, len(data.classes), weights, normalise, tokenizer, transform
        )
        backbone = make_backbone(
            ours.module,
            ours.example,
            SUGGESTED if layer is None else layer,
            ours.normalise,
            ours.blueprint,
            ours.tokeniser,
            lambda whole: read_outputs(whole, ours, gives, output),
        )
        data = paired_classes(ours, backbone, output)
        if layer is None and backbone.cut:
            log.warning("No layer was named, so the probe reads %r.", backbone.cut.layer)
        model = ProbedModel(data.schema, backbone, probe=probe, distance=distance)
        model.to(reference_tensor(ours.module))
        training = TrainingSet(data, backbone, frozen=True).sample()
        report_accuracy(training)
        fit_probe_and_strength(model.eval().requires_grad_(False), training)
        return model.to(ours.like)
