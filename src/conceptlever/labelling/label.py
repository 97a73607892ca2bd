"""`label`: writes a table of concept labels for images that have none."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from conceptlever.core.errors import LeverError, argument, listed, unknown_name
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.inputs.base import Inputs
from conceptlever.data.inputs.images import ImageFiles
from conceptlever.data.load import load_unlabelled
from conceptlever.data.sources import Source
from conceptlever.data.tables.column_roles import LABELLED_BY
from conceptlever.data.tables.files.writing import csv_text
from conceptlever.labelling.phrases import PATH, Phrases, read_phrases
from conceptlever.labelling.rules import RULES
from conceptlever.labelling.vision_language import DEFAULT_MODEL, VisionLanguageModel
from conceptlever.runtime.devices import Device, using_device
from conceptlever.runtime.files import refuse_existing, staged, write_text
from conceptlever.runtime.processes import on_all_ranks, on_rank_zero
from conceptlever.runtime.progress import track

# With fewer images to compare with, the relative rule's threshold is mostly chance.
FEW_COMPARED = 30


@dataclass(frozen=True)
class Labelled:
    """What `label` wrote.

    Attributes:
        shares: For each phrase, the share of the rows that got a yes.
    """

    path: Path
    rows: int
    shares: dict[str, float]
    notes: tuple[str, ...]


@on_all_ranks()
def label(
    data: Source | ConceptData,
    phrases: Phrases,
    out: str | os.PathLike[str],
    *,
    model: str = DEFAULT_MODEL,
    rule: str = "relative",
    sample: int | None = None,
    overwrite: bool = False,
    device: Device = None,
    **options: Any,
) -> Labelled:
    """Label images with a vision-language model. Repeating a stopped run resumes it.

    Args:
        data: Whatever `load_data` reads or returns, or images, or a folder of them.
        phrases: A list, or a text file with one on each line. Each becomes a yes/no concept.
        out: The CSV file to write, with the data's classes and splits. Images that have no files
            of their own are written to a folder beside it.
        model: A CLIP or SigLIP model: its Hugging Face name, or its folder.
        rule: "relative", yes where a phrase fits an image much better than it fits the training
            images; or "negation", yes where it fits at least as well as "not" and the phrase.
        sample: Label only this many rows, drawn at random.
        device: Where the model runs. By default CUDA, if there is one.
        options: Arguments of `load_data`.
    """
    out, names = Path(out).expanduser(), read_phrases(phrases)
    if rule not in RULES:
        raise unknown_name("rule", rule, RULES)
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise LeverError(f"The labels are written to a .csv file, which {out} is not.")
    if options and isinstance(data, ConceptData):
        raise LeverError(f"The data is loaded already, so {listed(options)} cannot apply.")
    refuse_existing(out, overwrite)
    source = data if isinstance(data, ConceptData) else load_unlabelled(data, **options)
    inputs = source.inputs if isinstance(source, ConceptData) else source
    if not inputs.are_images:
        raise LeverError("Only images can be labelled, as floats in [0, 1]; these are not.")
    rows = sample_rows(len(inputs), sample)
    columns = _classes_and_splits(source, rows) if isinstance(source, ConceptData) else {}
    compared = torch.tensor([s != "test" for s in columns.get("split", [""] * len(rows))])
    if rule == "relative" and compared.sum() < 2:
        raise LeverError(
            "The relative rule compares each image with those that are not test rows, and needs "
            f"two or more of those. Give more, or use {argument('rule', 'negation')}."
        )

    with using_device(device):
        encoder = VisionLanguageModel(model)
    # Before the slow part, so that a phrase that is too long shows at once.
    encoder.check_lengths([f"not {phrase}" for phrase in names])
    files = _files(inputs, rows, out)
    present = RULES[rule](encoder, encoder.embed_images(files), names, compared)
    maker = Path(model).resolve().name if Path(model).is_dir() else model
    columns = {
        PATH: [_seen_from(out, path) for path in files.paths],
        **columns,
        **dict(zip(names, present.int().T.tolist(), strict=True)),
        LABELLED_BY: [f"model-labelled by {maker} with the {rule} rule"] * len(rows),
    }
    text = csv_text([columns, *zip(*columns.values(), strict=True)])
    on_rank_zero(lambda: write_text(out, text, overwrite))
    shares = dict(zip(names, present.double().mean(0).tolist(), strict=True))
    notes = []
    if "label" not in columns:
        notes.append(
            f"No classes were found. Add a column of them, or name it with {argument('label')}."
        )
    if rule == "relative" and compared.sum() < FEW_COMPARED:
        notes.append(f"Only {compared.sum()} images were compared, too few to trust the labels.")
    return Labelled(out, len(rows), shares, tuple(notes))


def sample_rows(count: int, sample: int | None) -> Tensor:
    """Rows at random. A larger sample starts with a smaller one, and so reuses its work."""
    if sample is None:
        return torch.arange(count)
    if sample < 1:
        raise LeverError(f"{argument('sample')} must be at least 1, not {sample}.")
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))[:sample]


def _classes_and_splits(data: ConceptData, rows: Tensor) -> dict[str, list[str]]:
    splits = {"split": data.split[rows.numpy()].tolist()}
    classes = [(*data.classes, "")[index] for index in data.labels[rows].tolist()]
    return {"label": classes} | splits if any(classes) else splits


def _files(inputs: Inputs, rows: Tensor, out: Path) -> ImageFiles:
    if isinstance(inputs, ImageFiles):
        paths = tuple(inputs.paths[row] for row in rows.tolist())
        return replace(inputs, paths=paths, names=tuple(map(str, paths)))
    paths = tuple(_written(inputs, rows, out.with_name(f"{out.stem}_images")))
    return ImageFiles(paths, tuple(map(str, paths)))


def _written(inputs: Inputs, rows: Tensor, folder: Path) -> Iterator[Path]:
    for row in track(rows.tolist(), "Writing images"):
        pixels = (inputs.take(torch.tensor([row]))[0] * 255).round().byte().permute(1, 2, 0).numpy()
        # With the content in its name, a file that is there already is the right one.
        path = folder / f"{row:06d}-{hashlib.sha256(pixels.tobytes()).hexdigest()[:8]}.png"
        if not path.is_file():
            with staged(path) as new:
                Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0]).save(new)
        yield path


def _seen_from(table: Path, image: Path) -> str:
    image = image.parent.resolve() / image.name
    try:
        return Path(os.path.relpath(image, table.parent.resolve())).as_posix()
    except ValueError:  # on another drive
        return image.as_posix()
