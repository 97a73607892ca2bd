"""Checks the names of concepts and values that a request gives."""

from conceptlever.app.schemas.base import Answers
from conceptlever.core.concepts import Concept, ConceptSet
from conceptlever.core.errors import unknown_name


def concept_named(name: str, concepts: ConceptSet) -> Concept:
    if name not in concepts.by_name:
        raise unknown_name("concept", name, concepts.by_name)
    return concepts.by_name[name]


def check_answers(answers: Answers, concepts: ConceptSet) -> None:
    for name, value in answers.items():
        values = concept_named(name, concepts).values
        if value is not None and value not in values:
            raise unknown_name(f"value of {name!r}:", value, values)
