"""Reads a DICOM file of one frame through pydicom, and shows it as a viewer would."""

import io
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from conceptlever.data.inputs.white_level import StoredPixels
from conceptlever.data.limits import check_pixels

if TYPE_CHECKING:
    from pydicom import Dataset

NEEDS_EXTRA = (
    "it is a DICOM file, which needs pydicom 3, from the `dicom` extra of conceptlever: in its "
    'folder, run pip install ".[dicom]"'
)
# pydicom unpacks a file of this transfer syntax whole, before its size can be checked.
DEFLATED = b"1.2.840.10008.1.2.1.99"
# "Enhanced" files keep the rescale and the window in these sequences, inside functional groups.
GROUPS = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
GROUPED = ("PixelValueTransformationSequence", "FrameVOILUTSequence")


def read_dicom(content: bytes, most_pixels: int, windowed: bool) -> Image.Image | StoredPixels:
    """The image, if the file says how to show it; else its stored values. Raises `ValueError`.

    Args:
        windowed: Use the file's window or VOI table, also for pixels of more than 8 bits.
    """
    try:
        from pydicom import dcmread, pixels  # noqa: F401
    except ImportError as error:
        raise ValueError(NEEDS_EXTRA) from error
    if DEFLATED in content:
        raise ValueError("it is a deflated DICOM file. Save it in another transfer syntax")
    try:
        dataset = dcmread(io.BytesIO(content))
        return _shown(_stored_values(dataset, most_pixels), dataset, windowed)
    except ValueError:
        raise
    except Exception as error:  # pydicom parses lazily, and a damaged element can raise anything
        raise ValueError(f"pydicom cannot decode it: {' '.join(str(error).split())}") from error


def _stored_values(dataset: "Dataset", most_pixels: int) -> np.ndarray:
    """Without the bits above BitsStored, and in RGB if the file has YBR."""
    if "PixelData" not in dataset:
        raise ValueError("it is a DICOM file without integer pixel data")
    if (frames := int(dataset.get("NumberOfFrames") or 1)) > 1:
        raise ValueError(f"it has {frames} frames. Save the one that is meant as a file of its own")
    check_pixels(dataset.Rows * dataset.Columns, most_pixels)
    dataset.pixel_array_options(index=0)
    try:
        return dataset.pixel_array
    except RuntimeError as error:
        compression = dataset.file_meta.TransferSyntaxUID.name
        raise ValueError(
            f"no installed decoder could unpack it ({compression}). Install another that pydicom "
            "uses, such as python-gdcm, or save the file uncompressed"
        ) from error


def _shown(values: np.ndarray, dataset: "Dataset", windowed: bool) -> Image.Image | StoredPixels:
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    kind, bits = dataset.PhotometricInterpretation, dataset.BitsStored
    if kind == "PALETTE COLOR":
        colours = apply_color_lut(values, dataset)
        return StoredPixels(colours, np.iinfo(colours.dtype).max).image(None)
    black = -(2 ** (bits - 1)) if dataset.PixelRepresentation else 0
    white = black + 2**bits - 1
    inverted = kind == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
    if values.ndim == 2 and (windowed or bits <= 8):
        _ungroup(dataset)
        rescaled = apply_modality_lut(values.astype(np.int64), dataset)
        if (shown := _through_window(rescaled, dataset)) is not None:
            return StoredPixels(shown, 1, inverted=inverted).image(None)
        if tables := dataset.get("ModalityLUTSequence"):
            top = 2 ** tables[0].LUTDescriptor[2] - 1
            return StoredPixels(rescaled, top, inverted=inverted).image(None)
        inverted ^= (dataset.get("RescaleSlope") or 1) < 0
    stored = StoredPixels(values, white, black, inverted)
    return stored if bits > 8 else stored.image(None)


def _ungroup(dataset: "Dataset") -> None:
    """Move the rescale and the window to where pydicom looks, and drop those left empty."""
    for group in (dataset[name][0] for name in GROUPS if dataset.get(name)):
        for name in filter(group.get, GROUPED):
            dataset.update(group[name][0])
    for name in ("RescaleSlope", "RescaleIntercept", "VOILUTFunction"):
        if name in dataset and dataset[name].is_empty:
            del dataset[name]


def _through_window(values: np.ndarray, dataset: "Dataset") -> np.ndarray | None:
    """The values in [0, 1], through the first VOI table or else the first window, if any."""
    from pydicom.pixels import apply_windowing

    if tables := dataset.get("VOILUTSequence"):
        # pydicom's `apply_voi` wraps around where an index does not fit the table's own type.
        (_, first, bits), entries = tables[0].LUTDescriptor, tables[0].LUTData
        if isinstance(entries, bytes):
            entries = np.frombuffer(entries, "<u2" if dataset.original_encoding[1] else ">u2")
        return np.take(entries, np.rint(values - first).astype(int), mode="clip") / (2**bits - 1)
    if not dataset.get("WindowWidth") or dataset.get("WindowCenter") is None:
        return None
    with np.errstate(over="ignore"):  # in a sigmoid, far from the centre
        black, white = apply_windowing(np.array([-np.inf, np.inf]), dataset)
        return ((apply_windowing(values, dataset) - black) / (white - black)).clip(0, 1)
