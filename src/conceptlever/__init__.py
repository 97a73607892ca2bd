"""Give a PyTorch classifier a lever made of human concepts, audit it, and improve it."""

from importlib import import_module
from typing import TYPE_CHECKING

from conceptlever.core.errors import LeverError as LeverError

if TYPE_CHECKING:
    from conceptlever.attacks.concepts.access import Access as Access
    from conceptlever.attacks.concepts.distance import concept_distance as concept_distance
    from conceptlever.attacks.concepts.wrong_answers import WrongAnswers as WrongAnswers
    from conceptlever.attacks.concepts.wrong_answers import (
        fewest_wrong_answers as fewest_wrong_answers,
    )
    from conceptlever.attacks.inputs.attack import InputChange as InputChange
    from conceptlever.attacks.inputs.smallest_change import (
        smallest_input_change as smallest_input_change,
    )
    from conceptlever.attacks.inputs.steer_concepts import steer_concepts as steer_concepts
    from conceptlever.auditing.audit import audit as audit
    from conceptlever.auditing.key_figures import BeforeAfter as BeforeAfter
    from conceptlever.auditing.key_figures import KeyFigures as KeyFigures
    from conceptlever.auditing.render.input_figure import draw_input_change as draw_input_change
    from conceptlever.auditing.report import Report as Report
    from conceptlever.certificates.smoothing import Smoothed as Smoothed
    from conceptlever.certificates.smoothing import certify_smoothed as certify_smoothed
    from conceptlever.core.concepts import ConceptSet as ConceptSet
    from conceptlever.core.schema import Schema as Schema
    from conceptlever.core.status import Status as Status
    from conceptlever.data.concept_data import ConceptData as ConceptData
    from conceptlever.data.datasets.cub_parts import cub_part_mask as cub_part_mask
    from conceptlever.data.load import load_data as load_data
    from conceptlever.fitting.training_set import TrainingBatch as TrainingBatch
    from conceptlever.interventions.curves import correction_curve as correction_curve
    from conceptlever.interventions.triage.fitting import triage as triage
    from conceptlever.interventions.triage.plan import TriagePlan as TriagePlan
    from conceptlever.labelling.label import Labelled as Labelled
    from conceptlever.labelling.label import label as label
    from conceptlever.methods.attach import attach as attach
    from conceptlever.methods.erase import erase as erase
    from conceptlever.methods.harden import harden as harden
    from conceptlever.methods.learn import learn as learn
    from conceptlever.methods.method import Method as Method
    from conceptlever.methods.recipes.spectra import Spectra as Spectra
    from conceptlever.methods.train import train as train
    from conceptlever.methods.tune import tune as tune
    from conceptlever.methods.wrap import wrap as wrap
    from conceptlever.metrics.intervals import Estimate as Estimate
    from conceptlever.metrics.leakage.estimate import Leakage as Leakage
    from conceptlever.metrics.leakage.estimate import leakage as leakage
    from conceptlever.metrics.reliance.contributions import contributions as contributions
    from conceptlever.metrics.reliance.flip_shares import reliance as reliance
    from conceptlever.models.backbones.backbone import Backbone as Backbone
    from conceptlever.models.base import LeverModel as LeverModel
    from conceptlever.models.base import RefitRows as RefitRows
    from conceptlever.models.contract import check_model as check_model
    from conceptlever.models.io.exporting.export import export as export
    from conceptlever.models.io.loading import load as load
    from conceptlever.models.prediction import Prediction as Prediction
    from conceptlever.solvers.edit.linear_probe import Edit as Edit
    from conceptlever.solvers.edit.linear_probe import edit_representation as edit_representation
    from conceptlever.solvers.flip.result import Flip as Flip
    from conceptlever.solvers.flip.smallest_flip import smallest_flip as smallest_flip
    from conceptlever.studies.compare import compare as compare
    from conceptlever.studies.label_curve import label_curve as label_curve

# The public names. Each is imported on first use, so that `conceptlever --help` needs no torch.
_MODULES = {
    "Access": "attacks.concepts.access",
    "Backbone": "models.backbones.backbone",
    "BeforeAfter": "auditing.key_figures",
    "ConceptData": "data.concept_data",
    "ConceptSet": "core.concepts",
    "Edit": "solvers.edit.linear_probe",
    "Estimate": "metrics.intervals",
    "Flip": "solvers.flip.result",
    "InputChange": "attacks.inputs.attack",
    "KeyFigures": "auditing.key_figures",
    "Labelled": "labelling.label",
    "Leakage": "metrics.leakage.estimate",
    "LeverModel": "models.base",
    "Method": "methods.method",
    "Prediction": "models.prediction",
    "RefitRows": "models.base",
    "Report": "auditing.report",
    "Schema": "core.schema",
    "Smoothed": "certificates.smoothing",
    "Spectra": "methods.recipes.spectra",
    "Status": "core.status",
    "TrainingBatch": "fitting.training_set",
    "TriagePlan": "interventions.triage.plan",
    "WrongAnswers": "attacks.concepts.wrong_answers",
    "attach": "methods.attach",
    "audit": "auditing.audit",
    "certify_smoothed": "certificates.smoothing",
    "check_model": "models.contract",
    "compare": "studies.compare",
    "concept_distance": "attacks.concepts.distance",
    "contributions": "metrics.reliance.contributions",
    "correction_curve": "interventions.curves",
    "cub_part_mask": "data.datasets.cub_parts",
    "draw_input_change": "auditing.render.input_figure",
    "edit_representation": "solvers.edit.linear_probe",
    "erase": "methods.erase",
    "export": "models.io.exporting.export",
    "fewest_wrong_answers": "attacks.concepts.wrong_answers",
    "harden": "methods.harden",
    "learn": "methods.learn",
    "label": "labelling.label",
    "label_curve": "studies.label_curve",
    "leakage": "metrics.leakage.estimate",
    "load": "models.io.loading",
    "load_data": "data.load",
    "reliance": "metrics.reliance.flip_shares",
    "smallest_flip": "solvers.flip.smallest_flip",
    "smallest_input_change": "attacks.inputs.smallest_change",
    "steer_concepts": "attacks.inputs.steer_concepts",
    "train": "methods.train",
    "triage": "interventions.triage.fitting",
    "tune": "methods.tune",
    "wrap": "methods.wrap",
}
__all__ = ["LeverError"]
__all__ += _MODULES

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
