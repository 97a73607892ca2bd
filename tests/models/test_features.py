import copy

import pytest
import torch
from PIL import Image
from torch import nn
from toys import write_image_table

import conceptlever as cl
from conceptlever.data.images import ImageFiles
from conceptlever.models.backbone import Backbone
from conceptlever.models.features import features_of

ROWS = torch.arange(12)


@pytest.fixture
def table(tmp_path):
    return write_image_table(tmp_path, rows=12)


@pytest.fixture
def backbone():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return Backbone(nn.Sequential(*layers)).requires_grad_(False)


def check(backbone, table, size=16):
    inputs = cl.load_data(table, image_size=size).inputs
    expected = backbone(inputs.take(ROWS))["z"]
    torch.testing.assert_close(features_of(backbone, inputs, ROWS)["z"], expected)


def test_cached_rows_are_not_read_again(backbone, table, monkeypatch):
    inputs = cl.load_data(table, image_size=16).inputs
    first = features_of(backbone, inputs, ROWS[:8])
    read, take = [], ImageFiles.take
    monkeypatch.setattr(ImageFiles, "take", lambda s, r: read.extend(r.tolist()) or take(s, r))
    again = features_of(backbone, inputs, ROWS)
    assert read == [0, 8, 9, 10, 11]  # row 0 proves that the cache is this backbone's
    assert torch.equal(again["z"][:8], first["z"])


def test_a_cache_of_other_weights_code_size_or_files_is_not_used(backbone, table):
    check(backbone, table)
    reweighted, recoded = copy.deepcopy(backbone), copy.deepcopy(backbone)
    reweighted.network[0].bias += 1
    recoded.network[1] = nn.Tanh()
    check(reweighted, table)
    check(recoded, table)
    check(backbone, table, size=8)
    Image.new("RGB", (16, 16), "green").save(table.parent / "5.png")
    check(backbone, table)
