import os

import numpy as np
import pytest
import torch
from PIL import Image

from conceptlever.core.errors import LeverError
from conceptlever.data.inputs.images import ImageFiles


def files(*paths, shape=(3, 4, 4)):
    return ImageFiles.checked(paths, [path.name for path in paths]).aligned_to(shape, ())


def pixels(path, shape=(3, 4, 4)):
    return files(path, shape=shape).take(torch.tensor([0]))[0]


@pytest.mark.parametrize(
    ("image", "suffix", "colour"),
    [
        (Image.new("RGB", (9, 7), (255, 51, 0)), "png", (1, 0.2, 0)),
        (Image.new("L", (9, 7), 51), "png", (0.2, 0.2, 0.2)),
        (Image.new("1", (9, 7), 1), "png", (1, 1, 1)),
        (Image.new("RGB", (9, 7), (255, 51, 0)).quantize(), "gif", (1, 0.2, 0)),
        (Image.new("RGBA", (9, 7), (255, 0, 0, 51)), "png", (1, 0.8, 0.8)),
        (Image.new("LA", (9, 7), (0, 0)), "png", (1, 1, 1)),
        (Image.fromarray(np.full((7, 9), 13107, np.uint16)), "png", (0.2, 0.2, 0.2)),
        (Image.new("F", (9, 7), 0.2), "tiff", (0.2, 0.2, 0.2)),
        (Image.new("CMYK", (9, 7), (0, 255, 255, 0)), "jpg", (1, 0, 0)),
    ],
    ids=["rgb", "grey", "1-bit", "palette", "alpha", "grey alpha", "16-bit", "float", "cmyk"],
)
def test_every_mode_keeps_its_colour(tmp_path, image, suffix, colour):
    image.save(path := tmp_path / f"a.{suffix}")
    expected = torch.tensor(colour).float()[:, None, None].expand(3, 4, 4)
    torch.testing.assert_close(pixels(path), expected, atol=0.01, rtol=0)


def test_exif_rotation_is_applied(tmp_path):
    top_white = np.repeat(np.array([255, 255, 0, 0], np.uint8), 4).reshape(4, 4)
    exif = Image.Exif()
    exif[0x0112] = 6  # shown turned a quarter clockwise
    Image.fromarray(top_white).save(tmp_path / "a.png", exif=exif)
    assert pixels(tmp_path / "a.png")[0].tolist() == [[0, 0, 1, 1]] * 4


def test_the_centre_is_cropped_not_squeezed(tmp_path):
    wide = np.zeros((4, 12), np.uint8)
    wide[:, 4:8] = 255
    Image.fromarray(wide).save(tmp_path / "a.png")
    assert pixels(tmp_path / "a.png").min() == 1


def test_a_model_gets_its_own_channels_and_size(tmp_path):
    Image.new("RGB", (9, 9), (0, 255, 0)).save(tmp_path / "a.png")
    grey = pixels(tmp_path / "a.png", (1, 2, 5))
    torch.testing.assert_close(grey, torch.full((1, 2, 5), 0.587), atol=0.005, rtol=0)
    with pytest.raises(LeverError, match="has images"):
        files(tmp_path / "a.png", shape=(12,))


def test_rows_come_in_the_order_asked_for(tmp_path):
    paths = [tmp_path / f"{shade}.png" for shade in range(3)]
    for shade, path in enumerate(paths):
        Image.new("L", (4, 4), shade).save(path)
    batch = files(*paths).take(torch.tensor([2, 0, 2, 1]))
    assert (batch[:, 0, 0, 0] * 255).round().tolist() == [2, 0, 2, 1]


def test_the_fingerprint_follows_the_files_and_the_shape(tmp_path):
    Image.new("L", (4, 4)).save(path := tmp_path / "a.png")
    before = files(path).fingerprint()
    assert files(path).fingerprint() == before
    assert files(path, shape=(3, 8, 8)).fingerprint() != before
    os.utime(path, (1, 1))
    assert files(path).fingerprint() != before


def test_missing_and_unreadable_files_are_named(tmp_path):
    with pytest.raises(LeverError, match=r"gone\.png is missing"):
        files(tmp_path / "gone.png")
    (tmp_path / "text.png").write_text("not an image")
    Image.new("F", (4, 4), 900.0).save(tmp_path / "raw.tiff")
    for name in ("text.png", "raw.tiff"):
        images = files(tmp_path / name)
        with pytest.raises(LeverError, match=f"Cannot read the image .*{name}"):
            images.take(torch.tensor([0]))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 13300 13300 255\n")
    with pytest.raises(LeverError, match="176,890,000 pixels, and the limit is 175,000,000"):
        pixels(tmp_path / "huge.pgm")
