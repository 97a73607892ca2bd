"""What an attacker may change, by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from conceptlever.concepts import Concept, ConceptSet
from conceptlever.errors import unknown_name


@dataclass(frozen=True)
class Access:
    """Each name is a concept's, or a family's: the part before `::`.

    Attributes:
        locked: Concepts that cannot be changed.
        only: If given, all other concepts are locked too.
        costs: A factor on a concept's change, 1 by default. A concept's own beats its family's.
    """

    locked: Sequence[str] = ()
    only: Sequence[str] | None = None
    costs: Mapping[str, float] = field(default_factory=dict)

    def locks(self, concepts: ConceptSet) -> list[bool]:
        """Whether each concept (Q) is locked."""
        locked = _named(concepts, self.locked)
        allowed = set(concepts) if self.only is None else _named(concepts, self.only)
        return [concept in locked or concept not in allowed for concept in concepts]

    def locked_columns(self, concepts: ConceptSet) -> list[int]:
        pairs = zip(concepts, self.locks(concepts), strict=True)
        return [column for concept, locked in pairs if locked for column in concept.columns]

    def column_costs(self, concepts: ConceptSet) -> list[float] | None:
        if not self.costs:
            return None
        costs = [1.0] * concepts.width
        for concept in _named(concepts, list(self.costs)):
            name = concept.name if concept.name in self.costs else concept.family
            for column in concept.columns:
                costs[column] = float(self.costs[name])
        return costs


def _named(concepts: ConceptSet, names: Sequence[str]) -> set[Concept]:
    names = [names] if isinstance(names, str) else names
    known = dict.fromkeys(name for concept in concepts for name in (concept.family, concept.name))
    for name in names:
        if name not in known:
            raise unknown_name("concept or family", name, known)
    return {concept for concept in concepts if {concept.name, concept.family} & set(names)}
