import json
from math import nan

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import conceptlever as cl
from conceptlever.core.errors import LeverError
from conceptlever.data.load import load_data, load_inputs, load_like
from conceptlever.data.summary import describe, summarise


@pytest.fixture
def table(tmp_path):
    """Writes columns, each a string of cells parted by `|`, beside an input and a label."""

    def write(name="table.csv", /, **columns):
        cells = {key: text.split("|") for key, text in columns.items() if text is not None}
        rows = range(len(next(iter(cells.values()))))
        usual = {"x": [row + 1.5 for row in rows], "label": ["ab"[row % 2] for row in rows]}
        frame = pd.DataFrame({k: v for k, v in usual.items() if k not in columns} | cells)
        frame.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return write


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "img").mkdir()
    for shade in range(6):
        Image.new("L", (4, 4), shade).save(tmp_path / "img" / f"{shade}.png")
    return [f"img/{shade}.png" for shade in range(6)]


def same(tensor, expected):
    torch.testing.assert_close(tensor, torch.tensor(expected).float(), equal_nan=True)


@pytest.mark.parametrize(
    ("cells", "options", "names", "expected"),
    [
        ("Yes|n|TRUE|0|1.0| no", {}, ["c"], [1, 0, 1, 0, 1, 0]),
        ("1||NA|0|n/a|unknown", {}, ["c"], [1, nan, nan, 0, nan, nan]),
        ("-1|1|1|", {}, ["c"], [0, 1, 1, nan]),
        ("-1|1|0|", {"minus_one": "unknown"}, ["c"], [nan, 1, 0, nan]),
        ("-1|1|0|", {"minus_one": "yes"}, ["c"], [1, 1, 0, nan]),
        ("0.25|1|0,5|75%", {}, ["c"], [0.25, 1, 0.5, 0.75]),
        ("small|big|Small|small|", {}, ["c=small"], [1, 0, 1, 1, nan]),
        ("+|-|+", {}, ["c=-"], [0, 1, 0]),
        ("pink|pink|", {}, ["c=pink"], [1, 1, nan]),
        ("||", {}, ["c"], [nan, nan, nan]),
        (
            "none|red|nil|red|",
            {},
            ["c=nil", "c=none", "c=red"],
            [[0, 1, 0], [0, 0, 1], [1, 0, 0], [0, 0, 1], [nan] * 3],
        ),
        (
            "10|2.0|1|2",
            {"inputs": "x"},
            ["c=1", "c=2", "c=10"],
            [[0, 0, 1], [0, 1, 0], [1, 0, 0], [0, 1, 0]],
        ),
    ],
)
def test_a_column_becomes_a_concept(table, cells, options, names, expected):
    data = load_data(table(c=cells), **options)
    assert data.concept_names == names
    same(data.concepts.squeeze(1), expected)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("2,5|1,234|-3", [2.5, 1.234, -3]),
        ("1,234.5|1,234|2.5", [1234.5, 1234, 2.5]),
        ("1.234,5|1.234|2,5", [1234.5, 1234, 2.5]),
        ("1\u00a0234,5|−2,5|1,5E3", [1234.5, -2.5, 1500]),
        ("1.234|2.345|3.456", [1.234, 2.345, 3.456]),
    ],
)
def test_numbers_are_read_as_their_column_spells_them(table, cells, expected):
    same(load_data(table(x=cells)).inputs.values[:, 0], expected)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"c": "0|1|-1|1"}, {}, r"'c' has '-1' in row 4 .*minus_one="),
        ({"c": "0|1|7|1"}, {}, "'c' is a yes/no concept, but has '7' in row 4"),
        ({"c": "0|1|about 1|1"}, {}, "'c' is a yes/no concept, but has 'about 1' in row 4"),
        ({"label": "a|#REF!|a"}, {}, "'#REF!' in row 3 .* failed formula"),
        ({"c": "0.5|1.2|0.1"}, {"inputs": "x"}, "'c' has '1.2' in row 3"),
        ({"c": "|".join(f"p{i // 2}" for i in range(120))}, {}, "60 different .*split_by="),
        ({"x": "1,234|2,345|17"}, {}, "'1,234' in row 2 .* decimals or for thousands"),
        ({"x": "1.5|2.5|3.5x"}, {}, "'x' should hold plain numbers, but has '3.5x' in row 4"),
        ({"x": "0|1|1"}, {}, "inputs="),
        ({"label": None, "kind": "a|b|a"}, {}, r"label=.*'kind'"),
        ({"colour": "a|b|a"}, {"ignore": "color"}, "Nearest: 'colour'"),
        ({"c": "a|b|a"}, {"label": "c", "ignore": "c"}, "both label= and ignore="),
        ({"split": "train|tset|test"}, {}, "'tset' in row 3"),
        ({"p": "ann|bo|Ann", "split": "train|train|test"}, {"split_by": "p"}, "'Ann' .* two"),
        ({"c": "0|1"}, {"minus_one": "maybe"}, "'maybe'"),
        ({"c": "0|1"}, {"classes": ["a", "c"]}, "lacks 'b'"),
        ({"c": "0|1"}, {"species": 3}, "species= does not apply to a table"),
        ({"c": "0|1"}, {"image_size": 32}, "image_size= applies only to image files"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(table, columns, options, message):
    with pytest.raises(LeverError, match=message):
        load_data(table(**columns), **options)


def test_roles_are_found_and_reported(table):
    path = table(id="7|8|9|3", who="a|b|c|d", age="30|41|30|52", c="1|0|1|0", flat="no|no|no|no")
    data = load_data(path)
    assert (data.inputs.columns, data.concept_names) == (("x", "age"), ["c", "flat"])
    assert "Left out as identifiers: 'id', 'who'." in data.notes
    assert "Constant, so nothing can be learnt: 'flat'." in data.notes
    chosen = load_data(path, inputs="age,id", concepts=["c"])
    same(chosen.inputs.values[0], [30, 7])
    assert chosen.concept_names == ["c"]
    assert chosen.options == {"inputs": ["age", "id"], "concepts": ["c"]}


def test_classes_are_sorted_unless_their_order_is_given(table):
    path = table(label="1e+01|9||2.0|2")
    data = load_data(path)
    assert (data.classes, data.labels.tolist()) == (("2", "9", "10"), [2, 1, -1, 0, 0])
    assert load_data(path, classes="9,5,10,2").labels.tolist() == [2, 0, -1, 3, 3]


def test_the_order_of_rows_and_columns_changes_nothing(table, tmp_path):
    path = table(c10="|".join("rgbg" * 5), c2="|".join("01101" * 4))
    pd.read_csv(path).iloc[::-1, ::-1].to_csv(tmp_path / "turned.csv")
    data, turned = load_data(path), load_data(tmp_path / "turned.csv")
    assert data.concept_names == turned.concept_names == ["c2", "c10=b", "c10=g", "c10=r"]
    assert torch.equal(data.concepts, turned.concepts.flip(0))
    assert data.split.tolist() == turned.split[::-1].tolist()
    assert summarise(data)["splits"] == {"train": 12, "val": 4, "test": 4}


def test_an_owner_stays_in_one_split(table):
    data = load_data(table(patient="|".join(f"p{i // 4}" for i in range(40))), split_by="patient")
    assert [len(set(rows)) for rows in data.split.reshape(10, 4)] == [1] * 10
    assert (set(data.split), data.concept_names) == ({"train", "val", "test"}, [])


def test_a_folder_with_a_table_for_each_split(table, photos, tmp_path):
    for split, part in {"test": photos[4:], "train": photos[:3], "valid": photos[3:4]}.items():
        paths = "|".join(part)
        columns = {"name": paths.replace("img/", ""), "path": paths.replace("/", "\\")}
        table(f"cells_{split}.csv", x=None, **columns, c="|".join("101"[: len(part)]))
    data = load_data(tmp_path, image_size=2)
    assert data.split.tolist() == ["train"] * 3 + ["val"] + ["test"] * 2
    assert (data.name, data.concept_names, data.inputs.name(3)) == ("cells", ["c"], "img\\3.png")
    same(data.inputs.take(torch.arange(6))[:, 0, 0, 0] * 255, [0, 1, 2, 3, 4, 5])
    alone = load_data(tmp_path / "cells_train.csv")
    assert len(alone) == 3
    assert "'cells_valid.csv', 'cells_test.csv'" in alone.notes[-1]
    table("other_test.csv", c="0|1")
    with pytest.raises(LeverError, match="not one for each split"):
        load_data(tmp_path)


def test_a_leaked_or_missing_image_is_refused(table, photos):
    with pytest.raises(LeverError, match=r"0\.png' .* two splits: train \(row 2 .* test \(row 4"):
        load_data(table(x="img/0.png|img/1.png|img/../img/0.png", split="train|val|test"))
    with pytest.raises(LeverError, match=r"9\.png is missing"):
        load_data(table(x="img/0.png|img/9.png"))


def test_new_rows_are_read_as_the_model_knows_them(table):
    old = table(
        label=None, kind="a|b|a|b", y="5|6|7|7", grade="0|1|2|1", hue="r|g|b|r", site="u|u|v|v"
    )
    schema = load_data(old, label="kind", inputs="x,y", ignore="site").schema
    # Judged by these rows alone, `grade` would be yes/no, and `y` and `hue` identifiers.
    new = table("new.csv", label=None, x=None, HUE="b|g|r", grade="1|0|1", Y="1|2|3", X="4|5|6")
    same(load_inputs(new, schema).take(torch.arange(3)), [[4, 1], [5, 2], [6, 3]])
    pd.read_csv(new).assign(kind="b").to_csv(new, index=False)
    data = load_like(new, schema).aligned_to(schema)
    assert data.labels.tolist() == [1, 1, 1]
    same(data.concepts[:2], [[0, 1, 0, 1, 0, 0], [1, 0, 0, 0, 1, 0]])
    pd.read_csv(new).rename(columns={"grade": "mark"}).to_csv(new, index=False)
    with pytest.raises(LeverError, match=r"model: 'grade'.*data: 'mark'"):
        load_like(new, schema).aligned_to(schema)


def test_inputs_come_from_an_image_a_folder_or_a_bare_table(table, photos, tmp_path):
    schema = load_data("digits").schema
    bare = table(x=None, label=None, file="img/4.png|img/1.png|img/4.png")
    for source, shades in [
        (tmp_path / photos[2], [2]),
        (tmp_path / "img", [0, 1, 2, 3, 4, 5]),
        (bare, [4, 1, 4]),
    ]:
        images = load_inputs(source, schema).take(torch.arange(len(shades)))
        assert images.shape[1:] == (1, 8, 8)
        same(images[:, 0, 0, 0] * 255, shades)


def test_the_summary_counts_by_column(table):
    data = load_data(table(label="a|b|a|", hue="r|g|b|r", soft="0.9|0.2|0.7|", blank="|||"))
    summary = json.loads(json.dumps(summarise(data), allow_nan=False))
    assert (summary["rows"], summary["classes"]) == (4, {"a": 2, "b": 1})
    assert summary["concepts"] == {
        "blank": {"kind": "yes/no", "counts": {"no": 0, "yes": 0}, "unknown": 4},
        "hue": {"kind": "categorical", "counts": {"b": 1, "g": 1, "r": 2}, "unknown": 0},
        "soft": {"kind": "probability", "counts": {"no": 1, "yes": 2}, "unknown": 1},
    }
    assert "  soft   probability  no: 1, yes: 2; unknown 1" in describe(data).splitlines()


REVIEWS = "the soup was cold|we loved every bite|it was far too loud|the soup was cold|ok"


def test_sentences_are_the_inputs_and_ratings_their_concepts(table):
    data = load_data(table(x=None, review=REVIEWS, stars="1|3|2|1|2", id="a|b|c|d|e"))
    assert data.inputs.are_text
    assert data.inputs.take(torch.tensor([4, 1])) == ["ok", "we loved every bite"]
    assert data.concept_names == ["stars=1", "stars=2", "stars=3"]
    assert data.split[0] == data.split[3]
    assert summarise(data)["inputs"] == {"kind": "text", "shape": [], "bounds": None, "columns": []}
    new = table("new.csv", x=None, label=None, review="fine for me")
    assert load_inputs(new, data.schema).texts == ("fine for me",)
    with pytest.raises(LeverError, match=r"takes inputs of shape \(1, 8, 8\), not text"):
        data.inputs.aligned_to((1, 8, 8), ())


def test_sentences_beside_measurements_are_remarks_unless_named(table):
    path = table(remark="seen by me|to be checked|a bad scan", c="1|0|1")
    assert load_data(path).inputs.columns == ("x",)
    assert load_data(path, inputs="remark", ignore="x").inputs.texts[2] == "a bad scan"
    with pytest.raises(LeverError, match=r"Several columns hold text.*inputs="):
        load_data(table(x=REVIEWS, reply=REVIEWS))


def test_a_text_in_two_given_splits_is_noted(table):
    data = load_data(table(x=REVIEWS, split="train|train|val|test|test"))
    assert "Some texts are in two splits, as in row 2 of table.csv and row 5" in data.notes[-1]


def test_numeric_inputs_in_two_splits_are_noted(table):
    split = "train|train|val|test"
    data = load_data(table(x="1.5|2.5|3.5|1.5", y="0.5|0.5|0.5|0.5", split=split))
    assert "same inputs are in two splits, as in row 2 of table.csv and row 5" in data.notes[-1]
    data = load_data(table(x="1.5|1.5|3.5|1.5", y="0.5|0.5|0.5|2.5", split=split))
    assert "two splits" not in " ".join(data.notes)
    assert "two splits" in load_data(table(x="|".join(["1.5", "2.5"] * 10))).notes[-1]


def test_blank_and_minus_one_have_separate_rules(table):
    data = load_data(table(c="1|0|-1||NA"), minus_one="unknown", blank="no")
    same(data.concepts[:, 0], [1, 0, nan, 0, nan])
    assert "A blank in a yes/no column is read as no." in data.notes


def test_a_column_for_each_value_is_one_group_if_they_sum_to_one(table):
    hues = {"hue=r": "0.5|0|", "hue=g": "0.25|1|", "hue=b": "0.25|0|"}
    data = load_data(table(**hues, **{"tag=a": "1|1|0", "tag=b": "1|0|0"}))
    assert [c.name for c in data.concept_set] == ["hue", "tag=a", "tag=b"]
    assert data.concept_set.groups == [[0, 1, 2]]
    same(data.concepts[:, :3], [[0.25, 0.25, 0.5], [0, 1, 0], [nan] * 3])


def test_who_labelled_is_a_note_and_no_concept(table):
    path = table(c="1|0|1", labelled_by="model-labelled by m|model-labelled by m|")
    for data in (load_data(path), load_data(path, concepts="c", ignore="labelled_by")):
        assert data.concept_names == ["c"]
        assert any("model-labelled by m" in note for note in data.notes)


def test_blank_rare_and_constant_columns_train(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=(600, 2)) * 3
    high = (x[:, 0] > 0).astype(float)
    columns = {"x": x[:, 0], "y": x[:, 1], "label": high, "rare": x[:, 1] > 6, "flat": "no"}
    columns["high"] = np.where(random.random(600) < 0.3, nan, high)
    pd.DataFrame(columns).to_csv(tmp_path / "t.csv", index=False)
    data = load_data(tmp_path / "t.csv")
    assert data.concepts.isnan().sum(0).tolist() == [0, np.isnan(columns["high"]).sum(), 0]
    rows = data.rows("test")
    out = cl.train(data, epochs=40).predict(data.inputs.take(rows))
    assert (out.logits.argmax(1) == data.labels[rows]).float().mean() > 0.9
    # Had the blanks been read as "no", this would be near 0.7.
    assert out.concepts[data.labels[rows] == 1, 1].median() > 0.9
