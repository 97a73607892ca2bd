"""`audit`: runs every section on every model, and gathers the report."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from conceptlever.auditing.contents import GLOSSARY, SECTIONS
from conceptlever.auditing.report import Report
from conceptlever.auditing.section import SEVERITIES, Section, Trial
from conceptlever.data.dataset import ConceptData
from conceptlever.data.splits import SPLITS
from conceptlever.errors import LeverError
from conceptlever.measure.estimates import Estimate
from conceptlever.models.base import LeverModel
from conceptlever.models.runtime import isolated

Models = LeverModel | Sequence[LeverModel] | Mapping[str, LeverModel]


def audit(models: Models, data: ConceptData, *, seed: int = 0) -> Report:
    """Measure, on the test rows, what an expert gains and what an attacker needs.

    Args:
        models: One model; or several, in a list or by name, to stand side by side.
    """
    entries = []
    for name, model in _named(models).items():
        with isolated(seed):
            trial = Trial.of(model, data)
        sections = []
        for measure in SECTIONS:
            # Seeded afresh, so that a figure does not depend on what was measured before it.
            with isolated(seed):
                sections.append(measure(trial))
        entries.append(_entry(name, trial, sections))
    about = {
        "name": data.name,
        "rows": {split: len(data.rows(split)) for split in SPLITS},
        "classes": len(data.classes),
        "concepts": len(data.concept_set),
        "notes": data.notes,
    }
    versions = {package: version(package) for package in ("conceptlever", "torch")}
    return Report.of({"data": about, "seed": seed, "versions": versions, "models": entries})


def _named(models: Models) -> Mapping[str, LeverModel]:
    if isinstance(models, Mapping):
        named = dict(models)
    else:
        models = models if isinstance(models, Sequence) else [models]
        kinds = [getattr(model, "kind", "") for model in models]
        named = {
            kind if kinds.count(kind) == 1 else f"{kind} {place}": model
            for place, (kind, model) in enumerate(zip(kinds, models, strict=True), 1)
        }
    if not named or not all(isinstance(model, LeverModel) for model in named.values()):
        raise LeverError("An audit needs models with a lever, as `train` and `attach` give.")
    return named


def _entry(name: str, trial: Trial, sections: list[Section]) -> dict[str, Any]:
    measured = {key: figure for section in sections for key, figure in section.figures.items()}
    figures = {key: measured.get(key, Estimate(None)) for key in GLOSSARY}
    findings = [finding for section in sections for finding in section.findings]
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    return {
        "name": name,
        "kind": trial.model.kind,
        "backbone": trial.model.backbone.description,
        "settings": trial.model.settings,
        **{key: figure.value for key, figure in figures.items()},
        "figures": {
            key: {**asdict(figure), "unit": GLOSSARY[key].unit, "bound": GLOSSARY[key].bound}
            for key, figure in figures.items()
        },
        "findings": [asdict(finding) for finding in findings],
        **{key: detail for section in sections for key, detail in section.details.items()},
    }
