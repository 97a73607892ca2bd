"""The threat model of the concept attacks: which concepts may change, and at what cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from conceptlever.core.arguments import as_list
from conceptlever.core.concepts import Concept, ConceptSet
from conceptlever.core.errors import unknown_name


@dataclass(frozen=True)
class Access:
    """Limits an attacker to some of the concepts.

    Each name is that of a concept, such as `wing::red`, or of a family: `wing` stands for all
    concepts whose names begin with `wing::`.

    Attributes:
        locked: Concepts that cannot be changed.
        only: If given, all other concepts are locked too.
        costs: Each concept's change is multiplied by its cost before the norm is taken. The default
            is 1, and a concept's own entry overrides its family's.
    """

    locked: Sequence[str] = ()
    only: Sequence[str] | None = None
    costs: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "locked", tuple(as_list(self.locked)))
        object.__setattr__(self, "only", None if self.only is None else tuple(as_list(self.only)))
        object.__setattr__(self, "costs", dict(self.costs))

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
            name = next(name for name in _names(concept) if name in self.costs)
            for column in concept.columns:
                costs[column] = float(self.costs[name])
        return costs


def _named(concepts: ConceptSet, names: Sequence[str]) -> set[Concept]:
    """The concepts that these names select. A name that selects none is an error."""
    known = dict.fromkeys(name for concept in concepts for name in _names(concept))
    for name in names:
        if name not in known:
            raise unknown_name("concept or family", name, known)
    return {concept for concept in concepts if set(_names(concept)) & set(names)}


def _names(concept: Concept) -> list[str]:
    """The names that select this concept, from its own to its family's."""
    return [concept.name, *([] if concept.is_group else concept.column_names), concept.family]
