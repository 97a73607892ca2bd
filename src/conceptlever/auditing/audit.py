"""`audit`: runs every section on every model, and gathers the report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any, get_args

from torch import nn

from conceptlever.auditing import self_checks
from conceptlever.auditing.contents import GLOSSARY, SECTIONS
from conceptlever.auditing.gates import Gate, parse_gates
from conceptlever.auditing.glossary import Term
from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.options import AttackOptions
from conceptlever.auditing.report import Report
from conceptlever.auditing.results import Figure, QualifiedEstimate, Result, Severity
from conceptlever.core.arguments import as_list
from conceptlever.core.errors import LeverError
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.splits import SPLITS
from conceptlever.metrics.ceiling import CeilingCache
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.intervals import Estimate
from conceptlever.models.base import LeverModel
from conceptlever.runtime.devices import Device, using_device
from conceptlever.runtime.isolation import isolated
from conceptlever.runtime.processes import on_all_ranks

Models = LeverModel | Sequence[LeverModel] | Mapping[str, LeverModel]


@on_all_ranks()
def audit(
    models: Models,
    data: ConceptData,
    *,
    require: str | Sequence[str] = (),
    attack_rows: int | None = None,
    epsilon: float | None = None,
    norm: float = 2,
    seed: int = 0,
    device: Device = None,
) -> Report:
    """Measure on the test rows what interventions gain, and how little an attacker needs.

    Args:
        models: One model; or several to compare, in a list or in a dict by name.
        require: Thresholds such as "accuracy>=0.9", which every model must meet. The report's
            `passed` says whether they did.
        attack_rows: How many test rows get an attack on their input; 0 for none. By default as
            many as can be attacked in a few seconds, and none if that is fewer than 32.
        epsilon: The input attack's budget, in the inputs' units. The default for images is 0.5 in
            L2 and 4/255 in L∞. For other inputs it is a tenth of the rows' median distance from
            their mean.
        norm: The input attack's norm: 2 or `math.inf`.
        device: Where to run, such as "cpu" or "cuda:1". By default CUDA if there is one. The
            models that you pass stay where they are.
    """
    gates, options = parse_gates(require), AttackOptions(attack_rows, epsilon, norm)
    entries, ceilings, notes = [], CeilingCache(), list[str]()
    with using_device(device):
        for name, model in _named(models).items():
            with isolated(seed):
                evaluation = Evaluation.of(model, data)
                measurements = Measurements(evaluation, options, ceilings)
            notes += evaluation.data.notes  # each model encodes a table in its own way
            results: list[Result] = []
            for section in SECTIONS:
                # Each section is seeded afresh, so its figures do not depend on those before it.
                with isolated(seed):
                    results += section(measurements).with_parts()
            entries.append(_entry(name, model, results, gates))
    about = {
        "name": data.name,
        "rows": {split: len(data.rows(split)) for split in SPLITS},
        "classes": len(data.classes),
        "concepts": len(data.concept_set),
        "notes": tuple(dict.fromkeys(notes)),
    }
    versions = {package: version(package) for package in ("conceptlever", "torch")}
    passed = all(outcome.met for entry in entries for outcome in entry["requirements"])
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
    name: str, model: LeverModel, results: list[Result], gates: list[Gate]
) -> dict[str, Any]:
    """One model's entry in report.json. It has every figure of the glossary, measured or not."""
    values = {key: value for result in results for key, value in result.values().items()}
    figures = {key: _qualified(values.pop(key, None), term) for key, term in GLOSSARY.items()}
    checks = [check for result in results for check in result.checks]
    outcomes = [gate.judge(figures[gate.figure]) for gate in gates]
    findings = [outcome.as_finding() for outcome in outcomes if not outcome.met]
    findings += self_checks.failures(checks)
    findings += [finding for result in results for finding in result.findings]
    findings.sort(key=lambda finding: get_args(Severity).index(finding.severity))
    return {
        "name": name,
        "kind": model.kind,
        "backbone": model.backbone.description,
        "settings": model.settings,
        **{key: figure.value for key, figure in figures.items()},
        "figures": figures,
        "findings": findings,
        "requirements": outcomes,
        "checks": self_checks.table(checks),
        "input_attack": None,  # the one detail that is null, not absent, where it is not measured
        **values,
    }


def _qualified(figure: Figure, term: Term) -> QualifiedEstimate:
    own = QualifiedEstimate(**vars(figure or Estimate(None)))
    return replace(own, unit=own.unit or term.unit, bound=own.bound or term.bound)
