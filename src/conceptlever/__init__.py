"""Give a PyTorch classifier a lever made of human concepts, audit it, and improve it."""

from importlib import import_module
from typing import TYPE_CHECKING

from conceptlever.errors import LeverError as LeverError

if TYPE_CHECKING:
    from conceptlever.auditing.audit import audit as audit
    from conceptlever.auditing.curves import correction_curve as correction_curve
    from conceptlever.auditing.curves import label_curve as label_curve
    from conceptlever.auditing.input_figure import draw_input_change as draw_input_change
    from conceptlever.data.cub_parts import cub_part_mask as cub_part_mask
    from conceptlever.data.dataset import ConceptData as ConceptData
    from conceptlever.data.load import load_data as load_data
    from conceptlever.labelling.label import label as label
    from conceptlever.measure.access import Access as Access
    from conceptlever.measure.concept_aims import steer_concepts as steer_concepts
    from conceptlever.measure.concept_distance import concept_distance as concept_distance
    from conceptlever.measure.input_change import smallest_input_change as smallest_input_change
    from conceptlever.measure.smoothing import certify_smoothed as certify_smoothed
    from conceptlever.measure.wrong_answers import fewest_wrong_answers as fewest_wrong_answers
    from conceptlever.models.base import LeverModel as LeverModel
    from conceptlever.models.loading import load as load
    from conceptlever.solvers.edit import edit_representation as edit_representation
    from conceptlever.solvers.flip import smallest_flip as smallest_flip
    from conceptlever.training.attach import attach as attach
    from conceptlever.training.harden import harden as harden
    from conceptlever.training.spectra import Spectra as Spectra
    from conceptlever.training.train import train as train
    from conceptlever.training.tune import tune as tune
    from conceptlever.training.wrap import wrap as wrap

# The public names. Each is imported on first use, so that `conceptlever --help` needs no torch.
_HOMES = {
    "Access": "measure.access",
    "ConceptData": "data.dataset",
    "LeverModel": "models.base",
    "Spectra": "training.spectra",
    "attach": "training.attach",
    "audit": "auditing.audit",
    "certify_smoothed": "measure.smoothing",
    "concept_distance": "measure.concept_distance",
    "correction_curve": "auditing.curves",
    "cub_part_mask": "data.cub_parts",
    "draw_input_change": "auditing.input_figure",
    "edit_representation": "solvers.edit",
    "fewest_wrong_answers": "measure.wrong_answers",
    "harden": "training.harden",
    "label": "labelling.label",
    "label_curve": "auditing.curves",
    "load": "models.loading",
    "load_data": "data.load",
    "smallest_flip": "solvers.flip",
    "smallest_input_change": "measure.input_change",
    "steer_concepts": "measure.concept_aims",
    "train": "training.train",
    "tune": "training.tune",
    "wrap": "training.wrap",
}
__all__ = ["LeverError"]
__all__ += _HOMES

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
