"""What an audit consists of: its sections in order, and every figure that they can give."""

from collections.abc import Callable
from functools import partial

from conceptlever.auditing.options import AttackOptions
from conceptlever.auditing.results import Section
from conceptlever.auditing.sections import concept_attacks, interventions, model_checks
from conceptlever.auditing.sections.input_attacks import section as inputs
from conceptlever.metrics.evaluation import Evaluation

GLOSSARY = interventions.TERMS | concept_attacks.TERMS | inputs.TERMS


def sections_for(options: AttackOptions) -> tuple[Callable[[Evaluation], Section], ...]:
    return (
        interventions.audit_corrections,
        concept_attacks.audit_concept_attacks,
        partial(inputs.audit_inputs, options=options),
        model_checks.audit_model,
    )
