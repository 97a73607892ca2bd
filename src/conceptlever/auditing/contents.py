"""What an audit consists of: its sections in order, and every figure that they can give."""

from collections.abc import Callable
from functools import partial

from conceptlever.auditing import attacker, expert, inputs, model_checks
from conceptlever.auditing.input_plan import AttackOptions
from conceptlever.auditing.section import Section, Trial

GLOSSARY = expert.TERMS | attacker.TERMS | inputs.TERMS


def sections_for(options: AttackOptions) -> tuple[Callable[[Trial], Section], ...]:
    return (
        expert.audit_corrections,
        attacker.audit_concept_attacks,
        partial(inputs.audit_inputs, options=options),
        model_checks.audit_model,
    )
