from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import conceptlever as cl
from conceptlever.data.datasets.cub_parts import cub_part_mask
from conceptlever.data.inputs.images import ImageFiles
from conceptlever.data.inputs.preprocessing import Preprocessing

# Each image's width and height, and its beak. The last beak is lost in the crop.
BIRDS = [((200, 100), (130, 20)), ((90, 180), (20, 110)), ((200, 100), (10, 50))]


@pytest.fixture
def birds(data, tmp_path):
    """Black images with a white spot at the beak."""
    (tmp_path / "images" / "001.A").mkdir(parents=True)
    (tmp_path / "parts").mkdir()
    names, places = [f"001.A/{i}.png" for i in range(len(BIRDS))], []
    for number, (name, (size, (x, y))) in enumerate(zip(names, BIRDS, strict=True), 1):
        pixels = np.zeros(size[::-1], np.uint8)
        pixels[y - 2 : y + 2, x - 2 : x + 2] = 255
        Image.fromarray(pixels).save(tmp_path / "images" / name)
        places += [f"{number} 1 {x} {y} 1", f"{number} 2 0 0 0", f"{number} 3 80 60 {number % 2}"]
    tables = {
        "images.txt": [f"{number} {name}" for number, name in enumerate(names, 1)],
        "image_class_labels.txt": [],
        "parts/parts.txt": ["1 beak", "2 left eye", "3 right eye"],
        "parts/part_locs.txt": places,
    }
    for file, lines in tables.items():
        (tmp_path / file).write_text("\n".join(lines))
    paths = tuple(tmp_path / "images" / name for name in names)
    return replace(data, inputs=ImageFiles(paths, tuple(names), Preprocessing((50, 50))))


def test_the_mask_lies_where_the_part_is_in_the_cropped_image(birds):
    images, mask = birds.inputs.take(torch.arange(3)), cub_part_mask(birds, [0, 1, 2], "beak")
    for row in (0, 1):
        spot = (images[row, 0] > 0.5).nonzero().float().mean(0)
        assert torch.allclose(mask[row, 0].nonzero().float().mean(0), spot, atol=0.6)
        assert mask[row].sum() == pytest.approx(np.pi * 5**2, rel=0.1)
    assert not mask[2].any()


def test_either_side_counts_and_hidden_parts_do_not(birds):
    assert cub_part_mask(birds, [0, 1], "eye").flatten(1).any(1).tolist() == [True, False]
    assert not cub_part_mask(birds, [0], "left eye").any()


def test_mistakes_are_named(birds, data):
    with pytest.raises(cl.LeverError, match="Nearest: 'beak'"):
        cub_part_mask(birds, [0], "beek")
    with pytest.raises(cl.LeverError, match="CUB"):
        cub_part_mask(data, [0], "beak")
