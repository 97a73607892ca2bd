"""CEBaB: restaurant reviews, with a rating and four aspects."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from conceptlever.core.concepts import ConceptSet
from conceptlever.core.errors import LeverError, argument, listed, unknown_name
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.inputs.text import TextInputs
from conceptlever.data.splits import assign_splits, refuse_leak

CREDIT = (
    "Reviews and labels: CEBaB (E. D. Abraham, K. D'Oosterlinck, A. Feder, Y. O. Gat, A. Geiger, "
    "C. Potts, R. Reichart and Z. Wu, 2022; CC BY 4.0)."
)
TRAINING_SETS = ("exclusive", "inclusive", "observational")
ASPECTS = ("ambiance", "food", "noise", "service")
SENTIMENTS = ("Negative", "Positive", "unknown")
STARS = ("1", "2", "3", "4", "5")
UNLABELLED = ("", "no majority")
FIELDS = ["id", "original_id", "description", "review_majority"]
FIELDS += [f"{aspect}_aspect_majority" for aspect in ASPECTS]


def cebab_root(folder: Path) -> Path | None:
    names = ["dev.json", "test.json", *(f"train_{name}.json" for name in TRAINING_SETS)]
    for root in (folder, folder / "CEBaB-v1.1"):
        found = [name for name in names if (root / name).is_file()]
        # Many data sets have a dev.json and a test.json.
        if found and (found[-1].startswith("train") or "cebab" in root.resolve().name.lower()):
            return root
    return None


def load_cebab(root: Path, training_set: str | None = None) -> ConceptData:
    if training_set not in (None, *TRAINING_SETS):
        raise unknown_name(f"{argument('training_set')} value", training_set, TRAINING_SETS)
    present = [name for name in TRAINING_SETS if (root / f"train_{name}.json").is_file()]
    if training_set not in (None, *present):
        raise LeverError(f"{root} has no train_{training_set}.json.")
    chosen = training_set or (present or TRAINING_SETS)[0]
    files = {"train": f"train_{chosen}.json", "val": "dev.json", "test": "test.json"}
    files = {split: name for split, name in files.items() if (root / name).is_file()}
    rows = pd.concat([_read(root / name).assign(split=split) for split, name in files.items()])
    labels, reviews = _indices(rows, "review_majority", STARS), rows["original_id"].to_numpy(str)
    split = assign_splits(rows["split"].to_numpy(str), labels, reviews)
    refuse_leak("Review", reviews, split)
    # The last row stands for "not labelled".
    one_hot = np.vstack([np.eye(len(SENTIMENTS)), np.full(len(SENTIMENTS), np.nan)])
    sentiments = [_indices(rows, f"{aspect}_aspect_majority", SENTIMENTS) for aspect in ASPECTS]
    notes = [
        CREDIT,
        f"Each file is a split: {listed(files.values())}.",
        "An aspect's value 'unknown' means that the annotators found no sentiment on it. An aspect "
        "without a majority, or that nobody was asked about, is unlabelled.",
        "The edits of one review are rows of their own, so rows are not independent, and "
        "intervals that count rows are too narrow.",
    ]
    if undecided := int((labels < 0).sum()):
        notes.append(f"Rows without a class, as their rating has no majority: {undecided}.")
    return ConceptData(
        TextInputs(tuple(rows["description"]), tuple(rows["id"])),
        torch.from_numpy(labels).long(),
        torch.from_numpy(np.hstack([one_hot[index] for index in sentiments])).float(),
        split,
        ConceptSet.from_values((aspect, SENTIMENTS) for aspect in ASPECTS),
        STARS,
        name="CEBaB",
        notes=tuple(notes),
    )


def _read(path: Path) -> pd.DataFrame:
    try:
        records = json.loads(path.read_text(encoding="utf-8-sig"))
        cells = [["" if r[field] is None else str(r[field]) for field in FIELDS] for r in records]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise LeverError(
            f"{path} is not in CEBaB's format: {type(error).__name__}: {error}."
        ) from error
    if not cells:
        raise LeverError(f"{path} has no reviews.")
    rows = pd.DataFrame(cells, columns=FIELDS)
    if (empty := rows["description"].str.strip() == "").any():
        raise LeverError(f"Review {rows['id'][empty].iloc[0]} of {path} has no text.")
    return rows


def _indices(rows: pd.DataFrame, field: str, values: tuple[str, ...]) -> np.ndarray:
    if odd := sorted(set(rows[field]) - {*values, *UNLABELLED}):
        raise unknown_name(f"value of CEBaB's {field}:", odd[0], values)
    return pd.Index(values).get_indexer(rows[field])
