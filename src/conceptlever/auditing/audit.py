"""`audit`: runs every section on every model, and gathers the report."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from torch import nn

from conceptlever.auditing.contents import GLOSSARY, sections_for
from conceptlever.auditing.gates import Gate, misses, parse_gates
from conceptlever.auditing.options import AttackOptions
from conceptlever.auditing.report import Report
from conceptlever.auditing.results import SEVERITIES, Section
from conceptlever.auditing.sections import self_checks
from conceptlever.core.arguments import as_list
from conceptlever.core.errors import LeverError
from conceptlever.data.dataset import ConceptData
from conceptlever.data.splits import SPLITS
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.intervals import Estimate
from conceptlever.models.base import LeverModel
from conceptlever.runtime.isolation import isolated
from conceptlever.runtime.processes import together

Models = LeverModel | Sequence[LeverModel] | Mapping[str, LeverModel]


@together()
def audit(
    models: Models,
    data: ConceptData,
    *,
    require: str | Sequence[str] = (),
    attack_rows: int | None = None,
    epsilon: float | None = None,
    norm: float = 2,
    seed: int = 0,
) -> Report:
    """Measure, on the test rows, what an expert gains and what an attacker needs.

    Args:
        models: One model; or several, in a list or by name, to stand side by side.
        require: Thresholds such as "accuracy>=0.9", which every model must meet. The report's
            `passed` says whether they did.
        attack_rows: The test rows whose inputs are attacked; 0 for none. By default as many as
            the model's cost allows in a few seconds, and none if that is too few.
        epsilon: The attacker's budget, in the inputs' units. By default 0.5 for images (4/255 in
            L∞), else a tenth of the rows' distance from their mean.
        norm: That of the input attack: 2 or `math.inf`.
    """
    gates, options = parse_gates(require), AttackOptions(attack_rows, epsilon, norm)
    entries = []
    for name, model in _named(models).items():
        with isolated(seed):
            trial = Evaluation.of(model, data)
        sections = []
        for measure in sections_for(options):
            # Seeded afresh, so that a figure does not depend on what was measured before it.
            with isolated(seed):
                sections.append(measure(trial))
        entries.append(_entry(name, trial, sections, gates))
    about = {
        "name": data.name,
        "rows": {split: len(data.rows(split)) for split in SPLITS},
        "classes": len(data.classes),
        "concepts": len(data.concept_set),
        "notes": data.notes,
    }
    versions = {package: version(package) for package in ("conceptlever", "torch")}
    passed = all(verdict["met"] for entry in entries for verdict in entry["requirements"])
    return Report.of(
        {"data": about, "seed": seed, "versions": versions, "passed": passed, "models": entries}
    )


def _named(models: Models) -> Mapping[str, LeverModel]:
    if isinstance(models, Mapping):
        named = dict(models)
    else:
        models = [models] if isinstance(models, nn.Module) else as_list(models)
        kinds = [getattr(model, "kind", "") for model in models]
        named = {
            kind if kinds.count(kind) == 1 else f"{kind} {place}": model
            for place, (kind, model) in enumerate(zip(kinds, models, strict=True), 1)
        }
    if not named or not all(isinstance(model, LeverModel) for model in named.values()):
        raise LeverError("An audit needs models with a lever, as `train` and `attach` give.")
    return named


def _entry(
    name: str, trial: Evaluation, sections: list[Section], gates: list[Gate]
) -> dict[str, Any]:
    figures = _figures(sections)
    verdicts = [gate.judge(figures) for gate in gates]
    findings = [*misses(verdicts), *self_checks.failures(sections)]
    findings += [finding for section in sections for finding in section.findings]
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    return {
        "name": name,
        "kind": trial.model.kind,
        "backbone": trial.model.backbone.description,
        "settings": trial.model.settings,
        **{key: figure["value"] for key, figure in figures.items()},
        "figures": figures,
        "findings": [asdict(finding) for finding in findings],
        "requirements": verdicts,
        "checks": self_checks.table(sections),
        **{key: detail for section in sections for key, detail in section.details.items()},
    }


def _figures(sections: list[Section]) -> dict[str, dict[str, Any]]:
    """Every figure of the glossary, whether it was measured or not."""
    measured = ChainMap(*(section.figures for section in sections))
    units = ChainMap(*(section.units for section in sections))
    bounds = ChainMap(*(section.bounds for section in sections))
    return {
        key: {
            **asdict(measured.get(key, Estimate(None))),
            "unit": units.get(key, term.unit),
            "bound": bounds.get(key, term.bound),
        }
        for key, term in GLOSSARY.items()
    }
