import csv
import io
import json
import random
from math import nan

import openpyxl
import pandas as pd
import pytest
import torch
from PIL import Image

from conceptlever.core.concepts import YES_NO, ConceptSet
from conceptlever.core.errors import LeverError
from conceptlever.data import limits
from conceptlever.data.inputs.text import TextInputs
from conceptlever.data.load import load_data, load_like
from conceptlever.data.tables.coding import concept_columns
from conceptlever.data.tables.edit_table import read_edits
from conceptlever.data.tables.files.reading import read_table
from conceptlever.data.tables.files.writing import csv_text, escape_formula, unescape_formula

FRAME = pd.DataFrame(
    {
        "id": [2**60 + 1, 2**60 + 2, 2**60 + 3, 2**60 + 4],
        "x": [1.5, -2.25, 3e-7, 1234.0],
        "label": [1, 2, 1, 2],
        "grade": [1, 3, None, 2],
        "hue": ["red", None, "blue", "red"],
        "round": [True, False, None, True],
        "soft": [0.1, None, 1.0, 0.75],
    }
)
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv": lambda frame, path: frame.to_csv(path, sep="\t", decimal=","),
    "xlsx": lambda frame, path: frame.drop(columns="id").to_excel(path, startrow=2, startcol=1),
    "parquet": lambda frame, path: (
        frame.astype({"soft": "float32", "hue": "category"}).set_axis([7, 1, 9, 4]).to_parquet(path)
    ),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


def same(tensor, expected):
    torch.testing.assert_close(tensor, torch.tensor(expected), equal_nan=True, atol=0, rtol=0)


def written(path, text):
    path.write_text(text, encoding="utf-8", newline="")
    return path


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_gives_the_same_data(tmp_path, suffix):
    WRITERS[suffix](FRAME, path := tmp_path / f"table.{suffix}")
    data = load_data(path, inputs="x")
    assert (data.classes, data.labels.tolist()) == (("1", "2"), [0, 1, 0, 1])
    assert data.concept_names == ["grade=1", "grade=2", "grade=3", "hue=red", "round", "soft"]
    same(data.inputs.values[:, 0], [1.5, -2.25, 3e-7, 1234.0])
    expected = [
        [1, 0, 0, 1, 1, 0.1],
        [0, 0, 1, nan, 0, nan],
        [nan, nan, nan, 0, nan, 1],
        [0, 1, 0, 1, 1, 0.75],
    ]
    same(data.concepts, expected)


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_long_ids_keep_their_digits_and_lists_can_be_left_out(tmp_path, suffix):
    WRITERS[suffix](FRAME.assign(tags=[[1], [], [1], None]), path := tmp_path / f"t.{suffix}")
    assert read_table(path).columns["id"].tolist() == [str(number) for number in FRAME["id"]]
    assert len(load_data(path, inputs="x", ignore="tags").concept_set) == 4


def test_awkward_cells_and_short_rows_are_read_as_the_csv_module_wrote_them(tmp_path):
    draw = random.Random(0)
    words = ["", "a", "b c", "1,5", 'a "b"', "two\nlines", "é;", '5"']
    for trial in range(30):
        rows = [["k", *draw.choices(words, k=draw.choice([3, 3, 3, 1]))] for _ in range(12)]
        text = io.StringIO()
        csv.writer(text, delimiter=",;\t"[trial % 3]).writerows([list("pqrs"), *rows])
        table = read_table(written(tmp_path / "t.csv", text.getvalue()))
        read = zip(*(cells.tolist() for cells in table.columns.values()), strict=True)
        assert list(map(list, read)) == [[*row, "", ""][:4] for row in rows]
        assert table.numbers.tolist() == list(range(2, 14))


def test_a_workbook_with_several_sheets_needs_one_named(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        FRAME.head(3).to_excel(book, sheet_name="old", index=False)
        FRAME.to_excel(book, sheet_name="new", index=False)
        pd.Series(["Counted in May"]).to_excel(book, sheet_name="read me", index=False)
    with pytest.raises(LeverError, match=r"'old', 'new'\. .*sheet="):
        load_data(path)
    with pytest.raises(LeverError, match="Nearest: 'new'"):
        load_data(path, sheet="news")
    assert len(load_data(path, sheet="new", inputs="x", ignore="id")) == 4


def test_a_cell_merged_downwards_holds_for_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Title"], ["x", "label", "c"], [1.5, "a", 1], [2.5, None, 0], [3.5, "b", 1]]:
        book.active.append(row)
    book.active.merge_cells("A1:C1")
    book.active.merge_cells("B3:B4")
    book.save(tmp_path / "book.xlsx")
    assert load_data(tmp_path / "book.xlsx").labels.tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.xlsx", "x,label\n", "as an xlsx workbook"),
        ("t.parquet", "x,label\n", "as Parquet"),
        ("t.jsonl", '{"x": 1}\n{"x": \n', "Line 2 .* not a JSON object"),
        ("t.jsonl", json.dumps([{"x": 1}]), "Line 1 .* not a JSON object"),
        ("t.jsonl", "\n", "is empty"),
        ("t.jsonl", '{"x": 1.5, "label": 0}\n\n{"x": "2x"}\n{"x": 2.5}', "'2x' in row 3"),
        ("t.csv", 'x,label,c\n1,"a,0\n2,b,1\n', "never closed"),
    ],
)
def test_a_damaged_file_is_refused_with_its_cause(tmp_path, name, text, message):
    with pytest.raises(LeverError, match=message):
        load_data(written(tmp_path / name, text))


@pytest.mark.parametrize(
    "start", ["C:\\Users\\ann\\study\\", "/home/ann/study/", "\\\\server\\s\\"]
)
def test_paths_from_another_machine_lead_to_the_images_beside_the_table(tmp_path, start):
    for folder, shade in (("a", 10), ("b", 20)):
        (tmp_path / folder).mkdir()
        Image.new("L", (2, 2), shade).save(tmp_path / folder / "1.png")
    path = written(tmp_path / "t.csv", f"path,label\n{start}b\\1.png,b\n{start}a\\1.png,a\n")
    data = load_data(path)
    assert (data.inputs.take(torch.arange(2))[:, 0, 0, 0] * 255).round().tolist() == [20, 10]
    assert any("taken for the folder of the table" in note for note in data.notes)


def test_accents_in_a_path_may_be_spelt_as_on_a_mac(tmp_path):
    (tmp_path / "\u00e9.png").touch()
    data = load_data(written(tmp_path / "t.csv", "path,label\ne\u0301.png,a\n"))
    assert data.inputs.paths[0].samefile(tmp_path / "\u00e9.png")


RISKY = ["=1+1", "+ve", "-", "@home", "'=quoted", "-2+3", " =x", "\t=x"]


@pytest.mark.parametrize("cell", RISKY)
def test_written_text_is_no_formula_and_comes_back(cell):
    assert escape_formula(cell) == f"'{cell}"
    assert unescape_formula(escape_formula(cell)) == cell


@pytest.mark.parametrize("cell", ["-1", "+2.5", "it's", "'tis", "a=b", ""])
def test_harmless_text_is_left_alone(cell):
    assert escape_formula(cell) == unescape_formula(cell) == cell


def test_guarded_names_are_read_back_as_data_and_as_corrections(tmp_path):
    rows = [["=first one", "-a", "+", 1], ["@second", "=b", "-", 0], ["'+third", "-a", "-", 1]]
    path = written(tmp_path / "t.csv", csv_text([["text", "label", "=sign", "@odd"], *rows]))
    data = load_data(path)
    assert data.inputs.texts == ("=first one", "@second", "'+third")
    assert (data.classes, data.concept_names) == (("-a", "=b"), ["=sign=-", "@odd"])
    # Alone in its column, a dash would be a blank if the concept did not have it as a value.
    written(path, csv_text([["text", "label", "=sign", "@odd"], rows[1]]))
    same(load_like(path, data.schema).aligned_to(data.schema).concepts, [[1.0, 0]])
    concepts = ConceptSet.from_values([("=sign", ("+", "-")), ("@odd", YES_NO)])
    written(path, csv_text([["input", "=sign", "@odd"], ["=b.png", "-", ""], ["NA", "", "no"]]))
    edits = read_edits(path, concepts, TextInputs(("",) * 3, ("NA", "=b.png", "=b.png")))
    same(edits, [[nan, 0], [1, nan], [1, nan]])


def test_tables_past_a_limit_are_refused(tmp_path, monkeypatch):
    path = written(tmp_path / "t.csv", "x,label,a,b,c\n1.5,0,1,0,1\n2.5,1,0,1,1\n")
    for module, name, most, message in [
        (concept_columns, "MOST_CONCEPTS", 2, "3 concept columns, and the limit is 2"),
        (limits, "MOST_CELLS", 14, "15 cells, and the limit is 14"),
        (limits, "MOST_COLUMNS", 4, "5 columns, and the limit is 4"),
    ]:
        monkeypatch.setattr(module, name, most)
        with pytest.raises(LeverError, match=message):
            load_data(path)
    with pytest.raises(LeverError, match="from 1 to 4096"):
        load_data(path, image_size=100_000)
    with path.open("wb") as file:
        file.truncate(limits.MOST_BYTES + 1)
    with pytest.raises(LeverError, match="4,000,000,001 bytes"):
        load_data(path)
    path.unlink()


def test_a_far_off_cell_is_refused_before_the_sheet_is_laid_out(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD20000"] = "x", "stray"
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(LeverError, match="XFD20000, has 327,680,000 cells"):
        load_data(tmp_path / "book.xlsx")
