"""The folder of `conceptlever run`, which knows what each of its outputs was made from."""

import hashlib
import json
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from conceptlever.auditing.report import Report
from conceptlever.auditing.report_files import FILES, check_report_writable
from conceptlever.cli.shared.networks import load_model, named_network
from conceptlever.core.errors import LeverError
from conceptlever.data.concept_data import ConceptData
from conceptlever.models.backbones.huggingface import HF
from conceptlever.models.base import LeverModel
from conceptlever.models.io.folder import DESCRIPTION, WEIGHTS, check_writable
from conceptlever.runtime.blocks import BLOCK_ROWS
from conceptlever.runtime.files import write_text
from conceptlever.runtime.isolation import isolated
from conceptlever.runtime.processes import on_rank_zero

RECORD, REPORT = "run.json", "report"

# What an output is made from, as plain values under names that a message can show.
Setup = dict[str, Any]


class RunFolder:
    """Makes each output, unless the folder holds one that was made from the same setup.

    The record maps each output to its setup. An output that was begun and not finished has None.

    Args:
        names: The models that will be made, whose places are checked at once.
        network: The user's factory, which loading a model may need.
    """

    def __init__(self, path: Path, names: Sequence[str], network: str | None, overwrite: bool):
        self.path, self.network, self.overwrite = path, network, overwrite
        self.record = _read_record(path / RECORD)
        for name in names:
            check_writable(path / name, overwrite or name in self.record)
        check_report_writable(path, overwrite or REPORT in self.record)

    def model(self, name: str, make: Callable[[], LeverModel], setup: Setup) -> LeverModel:
        folder, earlier = self.path / name, self.record.get(name)
        if earlier is not None and (folder / DESCRIPTION).exists():
            if earlier == setup:
                print(f"Kept the {name} model in {folder}")
                return load_model(folder, self.network)
            if not self.overwrite:
                changed = [key for key in setup | earlier if setup.get(key) != earlier.get(key)]
                raise LeverError(
                    f"Since {folder} was made, {' and '.join(changed)} changed. Choose another "
                    "--out, or replace what is out of date with --overwrite."
                )
        model = make()
        self._note(name, None)
        model.save(folder, overwrite=True)
        self._note(name, setup)
        print(f"Saved the {name} model to {folder}")
        return model

    def report(self, make: Callable[[], Report], setup: Setup) -> Report:
        """The report always follows the models, so one that is out of date is replaced."""
        files = [self.path / name for name in FILES]
        if self.record.get(REPORT) == setup | {"files": _digest(files)}:
            return Report(json.loads(files[0].read_bytes()))
        report = make()
        self._note(REPORT, None)
        report.save(self.path, overwrite=True)
        self._note(REPORT, setup | {"files": _digest(files)})
        return report

    def digests(self, *names: str) -> Setup:
        """For the setup of whatever is made from these models."""
        return {
            f"the {name} model": _digest(
                [self.path / name / DESCRIPTION, self.path / name / WEIGHTS]
            )
            for name in names
        }

    def _note(self, name: str, setup: Setup | None) -> None:
        self.record[name] = setup
        on_rank_zero(lambda: write_text(self.path / RECORD, json.dumps(self.record, indent=1)))


def _read_record(path: Path) -> dict[str, Setup | None]:
    if not path.exists():
        return {}
    try:
        record = json.loads(path.read_bytes())
        if all(isinstance(setup, dict | None) for setup in record.values()):
            return record
    except (ValueError, AttributeError):
        pass
    raise LeverError(f"{path} is damaged, or not from `conceptlever run`. Choose another --out.")


def data_digest(data: ConceptData) -> str:
    """A hash of the inputs, the labels, their names and the splits."""
    inputs, fingerprint = data.inputs, data.inputs.fingerprint()
    names = (data.classes, data.concept_names, data.split.tolist(), inputs.columns, fingerprint)
    digest = hashlib.sha256(repr(names).encode())
    for rows in torch.arange(len(data)).split(BLOCK_ROWS):
        for part in (data.labels[rows], data.concepts[rows]):
            digest.update(part.numpy().tobytes())
        if fingerprint is None:
            digest.update(inputs.take(rows).numpy().tobytes())
    return digest.hexdigest()[:16]


def network_digest(spec: str) -> str:
    """Covers the weights too, as a user's factory may load a checkpoint of its own."""
    with isolated():
        network = named_network(spec)
    digest = hashlib.sha256(f"{source_digest(spec)} {type(network).__name__}".encode())
    for weight in () if isinstance(network, str) else network.state_dict().values():
        if isinstance(weight, Tensor):
            digest.update(weight.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]


def source_digest(spec: str | Path | None) -> str | None:
    """A hash of the file, folder or `module:name` that a flag names; else the name itself."""
    if spec is None:
        return None
    if (path := Path(str(spec).removeprefix(HF))).exists():
        return _digest(sorted(path.glob("[!.]*")) if path.is_dir() else [path])
    source, _, name = str(spec).rpartition(":")
    file = source if Path(source).is_file() else getattr(sys.modules.get(source), "__file__", None)
    return f"{name} {_digest([Path(file)])}" if file else str(spec)


def _digest(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]
