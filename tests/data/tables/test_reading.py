import pytest

from conceptlever.core.errors import LeverError
from conceptlever.data.tables.files.reading import read_table

CLEAN = "name,size,colour\nant,1,light blue\nbee,,red\n"
CELLS = {"name": ["ant", "bee"], "size": ["1", ""], "colour": ["light blue", "red"]}


def cells(table):
    return {name: column.tolist() for name, column in table.columns.items()}


def read(tmp_path, content, **options):
    path = tmp_path / "table.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path, **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("red", ' "red"'),
        "\ufeff" + CLEAN,
        '2\nname size  colour \nant  1 "light blue"\n\nbee "" red\n',
        "Insects,,\n\n" + CLEAN,
        "Insects, counted in May\n" + CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("bee", "name,size,colour\nbee"),
    ],
)
def test_a_table_as_people_save_it_has_the_same_cells(tmp_path, text):
    assert cells(read(tmp_path, text)) == CELLS


def test_decimal_commas_do_not_pass_for_the_separator(tmp_path):
    table = read(tmp_path, "a;b\n0,5;1,5\n2,5;3,5\n")
    assert cells(table) == {"a": ["0,5", "2,5"], "b": ["1,5", "3,5"]}


def test_a_separator_in_one_cell_does_not_split_a_single_column(tmp_path):
    assert cells(read(tmp_path, "text\nok\ncold; dear\nfine\n")) == {
        "text": ["ok", "cold; dear", "fine"]
    }


def test_spaces_separate_only_a_regular_table(tmp_path):
    table = read(tmp_path, "2\nhat bald\n1.jpg -1  1\n2.jpg  1 -1\n")
    assert list(cells(table).values()) == [["1.jpg", "2.jpg"], ["-1", "1"], ["1", "-1"]]
    assert list(cells(read(tmp_path, "text\nfar too loud\nsoup was cold\nall was well\n"))) == [
        "text"
    ]
    assert len(cells(read(tmp_path, "image path\nmy scans/a 1.png\nmy scans/a 2.png\n"))) == 1
    with pytest.raises(LeverError, match="4 names for 3 columns"):
        read(tmp_path, "a b cell size\n1 2 3\n4 5 6\n")
    with pytest.raises(LeverError, match="row 4 has 2 cells where most have 3"):
        read(tmp_path, "a b c\n1 2 3\n1 2 3\n1 3\n")


def test_rows_are_numbered_as_in_a_spreadsheet(tmp_path):
    assert read(tmp_path, "Title\n\na,b,c\n1,2,3\n\n4,5,6\n").numbers.tolist() == [4, 6]


def test_empty_rows_can_be_kept(tmp_path):
    assert cells(read(tmp_path, "a\nyes\n\nno\n", keep_empty_rows=True))["a"] == ["yes", "", "no"]


def test_a_header_above_row_numbers_is_not_a_title(tmp_path):
    assert cells(read(tmp_path, ",a\n0,yes\n1,no\n"))["a"] == ["yes", "no"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b,A\n1,2,3\n", "repeats 'a', 'A'"),
        ("a,b\n1,2\n3,4,5\n", "Row 3 .* '5' in column 3"),
        ("a,b\n" + "1,2\n" * 200 + "3,4,5,6\n", "Row 202 .* column 3"),
        ('a,b\n1,"2\n3,4\n', "stray quote"),
        ("a,b\né,2\n".encode("latin-1"), "not UTF-8"),
        ("a,b\n1,2\n".encode("utf-16-le"), "not UTF-8"),
    ],
    ids=["empty", "header", "twice", "long row", "late long row", "quote", "latin-1", "utf-16"],
)
def test_a_broken_table_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(LeverError, match=message):
        read(tmp_path, content)
