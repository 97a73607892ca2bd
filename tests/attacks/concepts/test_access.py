import pytest

from conceptlever.attacks.concepts.access import Access
from conceptlever.core.concepts import ConceptSet
from conceptlever.core.errors import LeverError


def test_access_goes_by_name_or_by_family():
    concepts = ConceptSet.from_columns(
        ["wing::red", "wing::blue", "size=s", "size=l", "bill::long"]
    )
    assert Access(locked=["wing"]).locked_columns(concepts) == [0, 1]
    assert Access(only=["wing", "size"], locked="wing::red").locked_columns(concepts) == [0, 4]
    costs = {"wing::blue": 5, "wing": 2, "size": 3}
    assert Access(costs=costs).column_costs(concepts) == [2, 5, 3, 3, 1]
    with pytest.raises(LeverError, match="Nearest: 'wing'"):
        Access(locked=["wings"]).locks(concepts)
