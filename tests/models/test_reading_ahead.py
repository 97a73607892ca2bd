from contextvars import copy_context

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from conceptlever.core.errors import LeverError, spelling
from conceptlever.data.inputs.images import ImageFiles
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.backbones.features import Features


def test_an_error_in_decoding_spells_arguments_as_the_caller_does(tmp_path):
    Image.fromarray(np.full((8, 8), 4095, np.uint16)).save(scan := tmp_path / "scan.png")
    features = Features(Backbone(nn.Flatten()), ImageFiles((scan,), ("scan",), white_level=1023))
    command = copy_context()
    command.run(spelling.set, lambda name, value: f"--{name} {value}")
    with pytest.raises(LeverError, match="--white_level 4095"):
        command.run(features.of, torch.arange(1))
