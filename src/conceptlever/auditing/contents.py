"""What an audit consists of: its sections in order, and every figure that they can give."""

from conceptlever.auditing import attacker, expert

SECTIONS = (expert.audit_corrections, attacker.audit_concept_attacks)
GLOSSARY = expert.TERMS | attacker.TERMS
