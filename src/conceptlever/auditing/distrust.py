"""Which figures a finding puts in doubt. A requirement on such a figure is missed."""

from collections.abc import Collection, Sequence

from conceptlever.auditing.contents import GLOSSARY, Summary
from conceptlever.auditing.results import Finding, terms_of
from conceptlever.auditing.sections.concept_attacks import ConceptAttacks
from conceptlever.auditing.sections.input_attacks.section import InputAttacks

EVERY_FIGURE = GLOSSARY.keys() - terms_of(Summary).keys()
ON_INPUTS, ON_CONCEPTS = terms_of(InputAttacks).keys(), terms_of(ConceptAttacks).keys()
CERTIFICATES = {key for key in ON_INPUTS if GLOSSARY[key].bound == "lower bound"}
FOUND_BY_ATTACK = ON_INPUTS - CERTIFICATES
ON_CONFIDENCE = {"brier", "calibration_error", "intervenability"}

# For a finding's id: the figures that it puts in doubt, and why.
DOUBTS: dict[str, tuple[Collection[str], str]] = {
    "outputs-vary": (EVERY_FIGURE, "the model's outputs vary from pass to pass"),
    "class-order": (EVERY_FIGURE, "the classes seem to be in another order"),
    "split-overlap": (EVERY_FIGURE, "the model has learnt from test rows"),
    "outputs-are-probabilities": (ON_INPUTS | ON_CONFIDENCE, "the outputs are not logits"),
    "white-level": (ON_INPUTS, "the images may be read at the wrong white level"),
    "zero-gradient": (FOUND_BY_ATTACK, "the model hides its gradients from the attack"),
    "attack-weak": (FOUND_BY_ATTACK, "the attack is too weak for this model"),
    "scale-dependent": (FOUND_BY_ATTACK, "the attack's result depends on the logits' scale"),
    "example-unverified": (FOUND_BY_ATTACK, "a fresh pass does not confirm the attack's examples"),
    "bounds-out-of-order": (
        CERTIFICATES | {"concept_distance_median", "attackability"},
        "an attack found a change below a proven bound",
    ),
    "head-collapsed": (ON_CONCEPTS | ON_INPUTS, "the head has collapsed"),
}


def distrusted(findings: Sequence[Finding]) -> dict[str, str]:
    """Each figure in doubt, with the reason of the first finding that doubts it."""
    doubts = (DOUBTS[f.id] for f in reversed(findings) if f.id in DOUBTS and f.severity != "note")
    return {key: reason for keys, reason in doubts for key in keys}
