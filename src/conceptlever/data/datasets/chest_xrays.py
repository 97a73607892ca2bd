"""Chest X-rays: MIMIC-CXR-JPG, and the rules for the 14 labels that it shares with CheXpert."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from conceptlever.core.concepts import YES_NO, ConceptSet
from conceptlever.core.errors import LeverError, argument, unknown_name
from conceptlever.data.concept_data import UNLABELLED, ConceptData
from conceptlever.data.datasets.missing_images import without_missing_images
from conceptlever.data.inputs.images import ImageFiles, is_file
from conceptlever.data.splits import assign_splits, canonical_splits, refuse_leak
from conceptlever.data.tables.coding.concept_values import BLANK, MINUS_ONE, check_choice
from conceptlever.data.tables.columns import folded
from conceptlever.data.tables.table_set import TableSet

CHEST_OPTIONS = ("label", "minus_one", "blank", "one_per_patient")
CREDITS = {
    "CheXpert": "Images and labels: CheXpert (J. Irvin et al., 2019), under its research use "
    "agreement. The labels of train.csv were mined from reports by a program.",
    "MIMIC-CXR": "Images and labels: MIMIC-CXR-JPG (A. Johnson et al., 2019), under PhysioNet's "
    "credentialed licence. The labels were mined from reports by a program.",
}
NO_FINDING = "No Finding"
FINDINGS = [
    "Atelectasis",
    "Cardiomegaly",
    "Consolidation",
    "Edema",
    "Enlarged Cardiomediastinum",
    "Fracture",
    "Lung Lesion",
    "Lung Opacity",
    "Pleural Effusion",
    "Pleural Other",
    "Pneumonia",
    "Pneumothorax",
    "Support Devices",
]


def mimic_root(folder: Path) -> Path | None:
    inside = [f"{base}{v}" for base in ("", "mimic-cxr-jpg/") for v in ("2.1.0", "2.0.0")]
    roots = (folder, *(folder / name for name in inside))
    return next((root for root in roots if _mimic_table(root, "split").is_file()), None)


def load_mimic(root: Path, **options: Any) -> ConceptData:
    images, studies = (TableSet.read([_mimic_table(root, name)]) for name in ("split", "chexpert"))
    patient, study, image = (_ids(images, name) for name in ("subject_id", "study_id", "dicom_id"))
    split = images["split"].as_words("the split")
    labels = published_labels(studies).set_index(_ids(studies, "study_id"))
    if not study.isin(labels.index).any():
        raise LeverError(f"{studies.paths[0]} has none of the studies in {images.paths[0].name}.")
    if (twice := labels.index.duplicated()).any():
        raise LeverError(f"{studies.paths[0]} has study {labels.index[twice][0]} twice.")
    file = "files/p" + patient.str[:2] + "/p" + patient + "/s" + study + "/" + image + ".jpg"
    rows = labels.reindex(study).reset_index(drop=True)
    rows = rows.assign(file=file, patient=patient, split=canonical_splits(split))
    rows["path"] = [root.absolute() / name for name in file]
    return as_concept_data("MIMIC-CXR", rows, ["The splits are the official ones."], **options)


def _mimic_table(root: Path, name: str) -> Path:
    unpacked = root / f"mimic-cxr-2.0.0-{name}.csv"
    return unpacked if unpacked.is_file() else root / f"{unpacked.name}.gz"


def _ids(table: TableSet, name: str) -> pd.Series:
    # A program that took them for floats saves them with a decimal point.
    return pd.Series(table[name].as_words("ids")).str.removesuffix(".0")


def published_labels(table: TableSet) -> pd.DataFrame:
    columns = {name: table[name] for name in [NO_FINDING, *FINDINGS]}
    for column in columns.values():
        if (odd := ~np.isin(column.numbers, (1, 0, -1))).any():
            raise LeverError(
                f"Column {column.name!r} has {column.cell(odd)}, but must say 1, 0, -1 or nothing."
            )
    return pd.DataFrame({name: column.as_numbers() for name, column in columns.items()})


def as_concept_data(
    name: str,
    rows: pd.DataFrame,
    notes: list[str],
    label: str = NO_FINDING,
    minus_one: str = "unknown",
    blank: str = "no",
    one_per_patient: bool = False,
) -> ConceptData:
    """From rows with the 14 published labels, a file and its path, a patient, perhaps a split."""
    check_choice("minus_one", minus_one, [*MINUS_ONE, "drop"])
    check_choice("blank", blank, BLANK)
    target = {folded(title): title for title in [NO_FINDING, *FINDINGS]}.get(folded(label))
    if target is None:
        raise unknown_name("label", label, [NO_FINDING, *FINDINGS])
    # Patients are divided first, so that no option moves one to another split.
    patients = rows["patient"].to_numpy(str)
    split = assign_splits(rows.get("split"), (rows[NO_FINDING] == 1).to_numpy(), patients)
    refuse_leak("Patient", patients, split)
    rows, kept = _filtered(rows.assign(split=split), minus_one == "drop", one_per_patient)
    stated = rows[[NO_FINDING, *FINDINGS]]
    # "No Finding" is 1 or blank, so its blank is a no under either rule.
    values = stated.fillna({NO_FINDING: 0.0}).fillna(BLANK[blank])
    values = values.mask(stated == -1, MINUS_ONE.get(minus_one, np.nan))
    values[unlabelled := stated.isna().all(axis=1)] = np.nan
    classes = ("no finding", "finding") if target == NO_FINDING else (f"no {target}", target)
    positive = 1 - values[target] if target == NO_FINDING else values[target]
    concepts = [finding for finding in FINDINGS if finding != target]
    uncertain = "drops its row" if minus_one == "drop" else f"is read as {minus_one}"
    rules = [
        f"The classes are from {target!r}. No patient is in two splits.",
        f"An uncertain label (-1) {uncertain} ({argument('minus_one', minus_one)}). "
        f"A blank is read as {blank} ({argument('blank', blank)}).",
    ]
    if unlabelled.any():
        rules.append(
            f"Rows with no label at all, so without class or concepts: {unlabelled.sum()}."
        )
    data = ConceptData(
        ImageFiles(tuple(rows["path"]), tuple(rows["file"])),
        torch.tensor(positive.fillna(UNLABELLED).to_numpy()).long(),
        torch.tensor(values[concepts].to_numpy()).float().contiguous(),
        rows["split"].to_numpy(str),
        ConceptSet.from_values((finding, YES_NO) for finding in concepts),
        classes,
        name=name,
        notes=(CREDITS[name], *notes, *rules, *kept),
    )
    return without_missing_images(data)


def _filtered(
    rows: pd.DataFrame, certain: bool, one_per_patient: bool
) -> tuple[pd.DataFrame, list[str]]:
    notes = []
    if certain:
        uncertain = (rows[[NO_FINDING, *FINDINGS]] == -1).any(axis=1)
        notes.append(f"Left out {uncertain.sum()} of {len(rows)} rows for an uncertain label.")
        rows = rows[~uncertain]
    if rows.empty:
        raise LeverError(
            f"Every row has an uncertain label, so {argument('minus_one', 'drop')} leaves none."
        )
    if one_per_patient:
        missing = [not is_file(path) for path in rows["path"]]
        ordered = rows.assign(missing=missing).sort_values(["missing", "file"])
        notes.append(f"Of {len(rows)} rows, each patient's first image by name was kept.")
        rows = ordered.drop_duplicates("patient").sort_index()
    return rows, notes
