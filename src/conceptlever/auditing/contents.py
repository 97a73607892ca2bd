"""What an audit consists of: its sections in order, and every figure that they can give."""

from collections.abc import Callable
from functools import partial

from conceptlever.auditing.results import Section
from conceptlever.auditing.sections import concept_attacks as attacker
from conceptlever.auditing.sections import interventions as expert
from conceptlever.auditing.sections import model_checks
from conceptlever.auditing.sections.input_attacks import section as inputs
from conceptlever.auditing.sections.input_attacks.plan import AttackOptions
from conceptlever.metrics.evaluation import Trial

GLOSSARY = expert.TERMS | attacker.TERMS | inputs.TERMS


def sections_for(options: AttackOptions) -> tuple[Callable[[Trial], Section], ...]:
    return (
        expert.audit_corrections,
        attacker.audit_concept_attacks,
        partial(inputs.audit_inputs, options=options),
        model_checks.audit_model,
    )
