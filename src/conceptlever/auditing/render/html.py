"""Renders a report's content as one self-contained HTML file."""

from typing import Any

from jinja2 import BytecodeCache, Environment, PackageLoader, StrictUndefined
from jinja2.bccache import Bucket

from conceptlever.auditing.contents import CHAPTERS, GLOSSARY, glossary_of
from conceptlever.auditing.glossary import counted, format_value, plain_change, plain_number
from conceptlever.auditing.render import (
    attack_charts,
    influence_charts,
    intervention_charts,
    tables,
    triage_charts,
    units,
)
from conceptlever.auditing.render.opening.choice import joined
from conceptlever.auditing.render.opening.table import accuracy_before, budget_of, measured_criteria

# The page's "Key figures". The others follow by chapter.
KEY_FIGURES = (
    "accuracy",
    "worst_class_recall",
    "corrected_accuracy",
    "gap_closed",
    "one_answer_flip_share",
    "altered_answer_flip_share",
    "wrong_answers_median",
    "concept_distance_median",
    "grey_level_accuracy",
    "robust_accuracy",
    "input_distance_median",
)
# A table with more rows than this scrolls, and can be sorted and searched.
SHORT_TABLE = 20


class _CompiledTemplates(BytecodeCache):
    """Keeps them in memory. Each report has its own environment, which would compile them anew."""

    def __init__(self) -> None:
        self._code: dict[str, bytes] = {}

    def load_bytecode(self, bucket: Bucket) -> None:
        bucket.bytecode_from_string(self._code.get(bucket.key, b""))

    def dump_bytecode(self, bucket: Bucket) -> None:
        self._code[bucket.key] = bucket.bytecode_to_string()


_COMPILED = _CompiledTemplates()


def render(content: dict[str, Any]) -> str:
    templates = Environment(
        loader=PackageLoader("conceptlever.auditing.render"),
        bytecode_cache=_COMPILED,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (counted, format_value, joined, plain_change, plain_number)
    templates.filters |= {function.__name__: function for function in filters}
    templates.globals |= {
        **content,
        "glossary": GLOSSARY,
        "criteria": measured_criteria(content["models"]),
        "accuracy_before": accuracy_before,
        "budget": budget_of(content["models"]),
        "key_figures": KEY_FIGURES,
        "other_figures": {
            chapter: [key for key in glossary_of(sections) if key not in KEY_FIGURES]
            for chapter, sections in CHAPTERS.items()
        },
        "short_table": SHORT_TABLE,
        "intervention_charts": intervention_charts,
        "triage_charts": triage_charts,
        "attack_charts": attack_charts,
        "influence_charts": influence_charts,
        "tables": tables,
        "units": units,
    }
    return templates.get_template("report.html").render()
