"""What an audit consists of: its sections, and the glossary of all figures that they give.

To add a section, write a function from `Measurements` to a new subclass of `Result`, and list it
in `CHAPTERS`. Its figures then appear in report.json and in the chapter's table in report.html.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import get_type_hints

from conceptlever.auditing.glossary import Term
from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.results import Figure, Result, figure, terms_of
from conceptlever.auditing.sections.class_recall import audit_class_recall
from conceptlever.auditing.sections.concept_attacks import audit_concept_attacks
from conceptlever.auditing.sections.expert.interventions import audit_interventions
from conceptlever.auditing.sections.expert.triage import audit_triage
from conceptlever.auditing.sections.head_collapse import audit_head_collapse
from conceptlever.auditing.sections.input_attacks.section import audit_input_attacks
from conceptlever.auditing.sections.leakage import audit_leakage
from conceptlever.auditing.sections.model_checks import check_model_and_split
from conceptlever.auditing.sections.reliance import audit_reliance

Section = Callable[[Measurements], Result]

# The chapters of report.html, each with its sections. Findings are listed in this order.
CHAPTERS: dict[str, tuple[Section, ...]] = {
    "interventions": (audit_interventions, audit_class_recall),
    "triage": (audit_triage,),
    "reliance": (audit_reliance,),
    "leakage": (audit_leakage,),
    "concept_attacks": (audit_head_collapse, audit_concept_attacks),
    "input_attacks": (audit_input_attacks,),
    "checks": (check_model_and_split,),
}
SECTIONS = [section for sections in CHAPTERS.values() for section in sections]


def glossary_of(sections: Iterable[Section]) -> dict[str, Term]:
    """The figures that these sections declare in their return types."""
    result_types = (get_type_hints(section)["return"] for section in sections)
    return {key: term for kind in result_types for key, term in terms_of(kind).items()}


@dataclass(frozen=True, kw_only=True)
class Summary(Result):
    """The figures about the audit as a whole."""

    serious_findings: Figure = figure(
        "Serious findings",
        "count",
        "exact",
        "The number of serious findings, apart from missed requirements.",
    )


GLOSSARY = glossary_of(SECTIONS) | terms_of(Summary)
