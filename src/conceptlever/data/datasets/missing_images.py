"""Leaves out the rows of a published data set whose images were not downloaded."""

from dataclasses import replace
from itertools import compress

import numpy as np

from conceptlever.core.errors import LeverError
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.inputs.images import ImageFiles, is_file


def without_missing_images(data: ConceptData) -> ConceptData:
    """The rows whose image files exist, with a note on the others."""
    files = data.inputs
    if not isinstance(files, ImageFiles):
        return data
    found = np.array([is_file(path) for path in files.paths], dtype=bool)
    if not found.any():
        raise LeverError(f"None of the images of {data.name} was found, such as {files.paths[0]}.")
    if found.all():
        return data
    paths, names = tuple(compress(files.paths, found)), tuple(compress(files.names, found))
    note = f"Left out {(~found).sum()} of {len(found)} rows, whose images are missing."
    return replace(
        data,
        inputs=replace(files, paths=paths, names=names),
        labels=data.labels[found],
        concepts=data.concepts[found],
        split=data.split[found],
        notes=(*data.notes, note),
    )
