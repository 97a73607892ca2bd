"""Give a PyTorch classifier a lever made of human concepts, audit it, and improve it."""

from importlib import import_module
from typing import TYPE_CHECKING

from conceptlever.core.errors import LeverError as LeverError

if TYPE_CHECKING:
    from conceptlever.attacks.concepts.access import Access as Access
    from conceptlever.attacks.concepts.distance import concept_distance as concept_distance
    from conceptlever.attacks.concepts.wrong_answers import (
        fewest_wrong_answers as fewest_wrong_answers,
    )
    from conceptlever.attacks.inputs.smallest_change import (
        smallest_input_change as smallest_input_change,
    )
    from conceptlever.attacks.inputs.steer_concepts import steer_concepts as steer_concepts
    from conceptlever.auditing.audit import audit as audit
    from conceptlever.auditing.render.input_figure import draw_input_change as draw_input_change
    from conceptlever.certificates.smoothing import certify_smoothed as certify_smoothed
    from conceptlever.core.concepts import ConceptSet as ConceptSet
    from conceptlever.core.schema import Schema as Schema
    from conceptlever.data.dataset import ConceptData as ConceptData
    from conceptlever.data.datasets.cub_parts import cub_part_mask as cub_part_mask
    from conceptlever.data.load import load_data as load_data
    from conceptlever.fitting.training_set import TrainingBatch as TrainingBatch
    from conceptlever.interventions.curves import correction_curve as correction_curve
    from conceptlever.labelling.label import label as label
    from conceptlever.methods.attach import attach as attach
    from conceptlever.methods.harden import harden as harden
    from conceptlever.methods.method import Method as Method
    from conceptlever.methods.recipes.spectra import Spectra as Spectra
    from conceptlever.methods.train import train as train
    from conceptlever.methods.tune import tune as tune
    from conceptlever.methods.wrap import wrap as wrap
    from conceptlever.models.backbones.backbone import Backbone as Backbone
    from conceptlever.models.base import LeverModel as LeverModel
    from conceptlever.models.base import RefitRows as RefitRows
    from conceptlever.models.contract import check_model as check_model
    from conceptlever.models.io.loading import load as load
    from conceptlever.models.prediction import Prediction as Prediction
    from conceptlever.models.state import State as State
    from conceptlever.solvers.edit.linear_probe import edit_representation as edit_representation
    from conceptlever.solvers.flip.smallest_flip import smallest_flip as smallest_flip
    from conceptlever.studies.compare import compare as compare
    from conceptlever.studies.label_curve import label_curve as label_curve

# The public names. Each is imported on first use, so that `conceptlever --help` needs no torch.
_HOMES = {
    "Access": "attacks.concepts.access",
    "Backbone": "models.backbones.backbone",
    "ConceptData": "data.dataset",
    "ConceptSet": "core.concepts",
    "LeverModel": "models.base",
    "Method": "methods.method",
    "Prediction": "models.prediction",
    "RefitRows": "models.base",
    "Schema": "core.schema",
    "Spectra": "methods.recipes.spectra",
    "State": "models.state",
    "TrainingBatch": "fitting.training_set",
    "attach": "methods.attach",
    "audit": "auditing.audit",
    "certify_smoothed": "certificates.smoothing",
    "check_model": "models.contract",
    "compare": "studies.compare",
    "concept_distance": "attacks.concepts.distance",
    "correction_curve": "interventions.curves",
    "cub_part_mask": "data.datasets.cub_parts",
    "draw_input_change": "auditing.render.input_figure",
    "edit_representation": "solvers.edit.linear_probe",
    "fewest_wrong_answers": "attacks.concepts.wrong_answers",
    "harden": "methods.harden",
    "label": "labelling.label",
    "label_curve": "studies.label_curve",
    "load": "models.io.loading",
    "load_data": "data.load",
    "smallest_flip": "solvers.flip.smallest_flip",
    "smallest_input_change": "attacks.inputs.smallest_change",
    "steer_concepts": "attacks.inputs.steer_concepts",
    "train": "methods.train",
    "tune": "methods.tune",
    "wrap": "methods.wrap",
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
