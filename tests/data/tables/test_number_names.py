import pytest

from conceptlever.data.tables.columns import Column
from conceptlever.data.tables.files.strings import Strings


@pytest.mark.parametrize(
    ("words", "names"),
    [
        (["1", "1,000", "1,000,000"], ("1", "1000", "1000000")),
        (["0,5", "1.000", "2.500,25"], ("0.5", "1000", "2500.25")),
        (["01", "2.0", "2.50", "1e+03"], ("01", "2", "2.50", "1000")),
        (["5%", "12,5 %"], ("5%", "12.5 %")),
    ],
)
def test_a_category_is_named_by_the_number_that_it_is(words, names):
    assert Column("dose", Strings.of(words), str).as_categories()[0] == names
