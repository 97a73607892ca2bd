"""A report as plain text: what its first screen says, and then the findings."""

from typing import Any

import pandas as pd

from conceptlever.auditing.glossary import format_value
from conceptlever.auditing.render.charts import Entry
from conceptlever.auditing.render.opening.table import measured_criteria


def summary(content: dict[str, Any]) -> str:
    verdict, models = content["verdict"], content["models"]
    reasons = "\n".join(verdict["reasons"])
    lines = [verdict["heading"], f"{verdict['decision']} {reasons}", "", _table(models), ""]
    name = f"“{verdict['described']}”"
    lines += [f"What an attacker needs against {name}: {' '.join(verdict['attacker'])}"]
    lines += [f"What an expert gains with {name}: {verdict['expert']}"]
    for model in models:
        lines += ["", f"{model['name']}: {model['verdict'][0]}"]
        findings = (finding for finding in model["findings"] if finding["severity"] != "note")
        lines += [f"  {finding['severity']}: {finding['text']}" for finding in findings]
    return "\n".join(lines)


def _table(models: list[Entry]) -> str:
    def cell(figure: Entry) -> str:
        doubted = figure["distrusted"] and figure["value"] is not None
        return format_value(figure["value"], figure["unit"]) + (" (in doubt)" if doubted else "")

    criteria = measured_criteria(models)
    return pd.DataFrame(
        [[cell(model["figures"][criterion.key]) for model in models] for criterion in criteria],
        index=[criterion.label for criterion in criteria],
        columns=[model["name"] for model in models],
    ).to_string()
