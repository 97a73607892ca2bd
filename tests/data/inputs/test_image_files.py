"""Files as scanners write them: more than 8 bits, white at zero, and DICOM."""

import io
import struct
import sys
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from pydicom import Dataset, uid

from conceptlever.data.inputs.image_files import decode
from conceptlever.data.load import load_data

TWELVE_BITS = np.array([[0, 819], [2457, 4095]], np.uint16)
SHADES = np.array([[0, 0.2], [0.6, 1]])
COLOURS = np.stack([TWELVE_BITS, TWELVE_BITS.T, 4095 - TWELVE_BITS], axis=2)


def read(content, **options):
    pixels = np.asarray(decode(io.BytesIO(content), **options))
    return pytest.approx(pixels / 255 if pixels.dtype == np.uint8 else pixels, abs=1e-5)


def tiff(data, order="<", bits=16, photometric=1, deflate=False):
    """2 x 2 pixels, written without Pillow."""
    data = zlib.compress(data) if deflate else data
    tags = {256: 2, 257: 2, 258: bits, 259: 8 if deflate else 1, 262: photometric, 273: 110}
    tags |= {277: 3 if photometric == 2 else 1, 279: len(data)}
    entries = b"".join(struct.pack(f"{order}HHIHH", t, 3, 1, v, 0) for t, v in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    return start + entries + bytes(4) + data


def png(values):
    header = struct.pack(">IIBBBBB", 2, 2, 16, 2 if values.ndim == 3 else 0, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + header, b"IDAT" + rows, b"IEND")
    )


def item(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return dataset


def dicom(values, kind="MONOCHROME2", bits=12, syntax=None, **elements):
    dataset = item(SOPClassUID=uid.SecondaryCaptureImageStorage)
    dataset.set_pixel_data(values, kind, bits)
    dataset.update(elements)
    if syntax == uid.RLELossless:
        dataset.compress(syntax)
    elif syntax:
        dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def test_a_stated_level_is_white_and_values_above_it_are_refused():
    assert read(png(TWELVE_BITS), white_level=4095) == SHADES
    assert read(png(TWELVE_BITS)) == TWELVE_BITS / 65535
    with pytest.raises(ValueError, match=r"to 4095, not within 0 to 1023.*white_level=4095"):
        read(png(TWELVE_BITS), white_level=1023)
    Image.new("L", (1, 1), 51).save(file := io.BytesIO(), "png")
    assert read(file.getvalue(), white_level=4095) == np.array([[0.2]])


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("deflate", [False, True])
def test_tiffs_in_either_byte_order(order, deflate):
    def written(values, photometric):
        return tiff(values.astype(f"{order}u2").tobytes(), order, 16, photometric, deflate)

    assert read(written(65535 * SHADES, 0)) == 1 - SHADES
    assert read(written(TWELVE_BITS, 0), white_level=4095) == 1 - SHADES
    assert read(written(COLOURS, 2), white_level=4095) == COLOURS / 4095


@pytest.mark.parametrize("kind", ["png", "tiff"])
def test_deep_grey_is_turned_once_by_its_exif_tag(kind):
    exif = Image.Exif()
    exif[0x0112] = 6  # shown turned a quarter clockwise
    Image.fromarray(TWELVE_BITS).save(file := io.BytesIO(), kind, exif=exif)
    assert read(file.getvalue(), white_level=4095) == np.rot90(SHADES, -1)


def test_deep_colour_keeps_its_low_bytes_at_a_stated_level():
    assert read(png(COLOURS), white_level=4095) == COLOURS / 4095
    assert read(png(COLOURS)) == (COLOURS >> 8) / 255


@pytest.mark.parametrize("level", [None, 4095])
def test_files_that_state_their_own_range(level):
    assert read(tiff(bytes.fromhex("000333999fff"), bits=12), white_level=level) == SHADES
    assert read(b"P5 2 2 4095\n" + TWELVE_BITS.astype(">u2").tobytes(), white_level=level) == SHADES
    assert read(dicom(TWELVE_BITS), white_level=level) == SHADES


# Hounsfield units -1024, -205, 1433 and 3071. By PS3.3 C.11.2.1.2, the window runs -605 to 1395.
RESCALE = {"RescaleSlope": 1, "RescaleIntercept": -1024}
WINDOW = {"WindowCenter": [395.5, 0], "WindowWidth": [2001, 9]}
WINDOWED = np.array([[0, 0.2], [1, 1]])
GROUP = item(
    PixelValueTransformationSequence=[item(**RESCALE)], FrameVOILUTSequence=[item(**WINDOW)]
)
TABLE = item(LUTDescriptor=[3, 818, 8], LUTData=struct.pack("<3H", 0, 51, 255))


@pytest.mark.parametrize(
    ("values", "elements", "expected"),
    [
        (TWELVE_BITS, {"kind": "MONOCHROME1"}, 1 - SHADES),
        (TWELVE_BITS, {"PixelData": (TWELVE_BITS | 0xF000).tobytes()}, SHADES),
        (TWELVE_BITS.astype(np.int16) - 2048, {}, SHADES),
        (TWELVE_BITS, RESCALE | {"WindowCenter": None, "WindowWidth": None}, SHADES),
        (TWELVE_BITS, RESCALE | WINDOW | {"syntax": uid.RLELossless}, WINDOWED),
        (TWELVE_BITS.astype(np.int16) - 1024, {"bits": 16, **WINDOW}, WINDOWED),
        (TWELVE_BITS, RESCALE | WINDOW | {"kind": "MONOCHROME1"}, 1 - WINDOWED),
        (TWELVE_BITS, {"SharedFunctionalGroupsSequence": [GROUP]}, WINDOWED),
        (TWELVE_BITS, WINDOW | {"VOILUTSequence": [TABLE]}, WINDOWED),
        ((255 * COLOURS / 4095).astype(np.uint8), {"kind": "RGB", "bits": 8}, None),
    ],
    ids=[
        "inverted",
        "overlay",
        "signed",
        "no-window",
        "rle",
        "signed-window",
        "both",
        "grouped",
        "table",
        "colour",
    ],
)
def test_dicom_is_shown_as_its_header_says(values, elements, expected):
    assert read(dicom(values, **elements)) == (values / 255 if expected is None else expected)


def test_a_stated_level_replaces_a_dicom_window():
    assert read(dicom(TWELVE_BITS, bits=16, **RESCALE, **WINDOW), white_level=4095) == SHADES


@pytest.mark.parametrize("name", ["IM000{}", "1.2.840.{}", "{}.DCM"])
def test_dicom_is_found_by_its_content(tmp_path, name):
    names = [f"{'ab'[row % 2]}/{name.format(row)}" for row in range(4)]
    for path in (tmp_path / file for file in [*names, "a/DICOMDIR"]):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(dicom(TWELVE_BITS))
    (tmp_path / "a/README").write_text("no image")
    assert sorted(load_data(tmp_path).inputs.names) == sorted(names)
    rows = "".join(f"{file},{file[0]},{row // 2}\n" for row, file in enumerate(names))
    (tmp_path / "scans.csv").write_text(f"scan,label,dense\n{rows}")
    data = load_data(tmp_path / "scans.csv", image_size=2)
    assert "through their own window" in data.notes[-1]
    assert data.inputs.take(torch.tensor([3]))[0, 0].numpy() == pytest.approx(SHADES)


def test_dicom_that_cannot_be_read_says_why(monkeypatch):
    whole = dicom(TWELVE_BITS)
    for content, message in [
        (dicom(np.stack([TWELVE_BITS] * 3)), "has 3 frames"),
        (dicom(TWELVE_BITS, Rows=60000, Columns=60000), "the limit is 175,000,000"),
        (dicom(TWELVE_BITS, syntax=uid.DeflatedExplicitVRLittleEndian), "deflated"),
        (whole[:-3], "less than expected"),
        (whole[:132], "without integer pixel data"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(content)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(ValueError, match="`dicom` extra"):
        read(whole)
