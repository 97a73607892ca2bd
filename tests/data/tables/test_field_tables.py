"""Tables laid out as published data sets and annotation tools have them."""

import json
import shutil
from dataclasses import replace
from math import nan
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from conceptlever.cli.shared.options import DataOptions
from conceptlever.core.errors import LeverError
from conceptlever.core.schema import Schema
from conceptlever.data.load import load_data, load_inputs, load_like
from conceptlever.data.splits import assign_splits, split_digest


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, *lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("\n".join(lines) + "\n")
    return path


def images(*paths):
    """Nothing here decodes them, so each file just holds its own path."""
    for path in paths:
        write(path, path)


def files(inputs):
    return [path.read_text().strip() for path in inputs.paths]


def frame(**columns):
    rows = np.arange(len(next(iter(columns.values()))))
    return pd.DataFrame({"x": rows + 1.5, "label": rows % 2} | columns)


def labels_of(data):
    return dict(zip(data.concept_names, data.concepts.nan_to_num(-1).T.tolist(), strict=True))


def saved(data):
    return Schema.from_json(json.loads(json.dumps(data.schema.to_json())))


def noted(data, text):
    return any(text in note for note in data.notes)


@pytest.fixture
def lesions():
    """As HAM10000: ids without a suffix, images in two folders, and an age."""
    paths = [f"set/part_{n // 8}/IM_{n}.jpg" for n in range(16)]
    images(*paths)
    rows = (
        f"L{n // 2},IM_{n},{'ab'[n // 8]},{20 + 5 * min(n, 14)},{'fm'[n % 2]}" for n in range(16)
    )
    write("set/meta.csv", "lesion_id,image_id,dx,age,sex", *rows)
    return paths


def test_ids_lead_to_images_below_the_root(lesions):
    data = load_data("set/meta.csv", label="dx", split_by="lesion_id", image_root="set")
    assert (files(data.inputs), data.concept_names) == (lesions, ["sex=m"])
    assert noted(data, "Left out as measurements: 'age'")
    write("set/masks/IM_3.png", "another")
    with pytest.raises(LeverError, match=r"'IM_3' in row 5 .* fits several images"):
        load_data("set/meta.csv", label="dx", image_root="set")


@pytest.mark.parametrize("options", [{}, {"inputs": "key"}])
def test_ids_whose_images_are_elsewhere_give_way_to_no_other_input(lesions, options):
    pd.read_csv("set/meta.csv").rename(columns={"image_id": "key"}).to_csv("set/meta.csv")
    with pytest.raises(
        LeverError, match=r"'key' seems to name images.*image_root=.*lie in or below .*set"
    ):
        load_data("set/meta.csv", label="dx", **options)
    assert load_data("set/meta.csv", label="dx", inputs="age", concepts="sex").inputs.shape == (1,)
    with pytest.raises(LeverError, match="'image_id' seems to name images"):
        load_data(frame(image_id=["p", "q", "r"]))


def test_ids_beside_the_table_may_be_numbers_or_have_dots():
    images("7.png", "8.PNG", "9.jpg", "1.2.3.png", "1.2.4.png", "0.png", "1.png")
    assert files(load_data(frame(id=[9, 7, 8])).inputs) == ["9.jpg", "7.png", "8.PNG"]
    assert files(load_data(frame(uid=["1.2.4", "1.2.3"])).inputs) == ["1.2.4.png", "1.2.3.png"]
    assert not load_data(frame(c=[0, 1, 1])).inputs.are_images


def test_a_path_must_match_in_its_folders_too():
    images("images/FCL/Fcl1.jpg", "images/A/2.jpg", "images/B/3.jpg")
    data = load_data(frame(x=["FCl/fcl1.jpg", "A/2.jpg"]), image_root="images")
    assert files(data.inputs)[1] == "images/A/2.jpg"
    with pytest.raises(LeverError, match=r"3\.jpg is missing"):
        load_data(frame(x=["A/2.jpg", "A/3.jpg"]), image_root="images")
    with pytest.raises(LeverError, match="must be a folder"):
        load_data(frame(x=["A/2.jpg"]), image_root="imgs")


def test_a_rare_mask_is_not_taken_for_the_input():
    with pytest.raises(LeverError, match=r"a\.png is missing.*image_root="):
        load_data(frame(x=["a.png", "b.png", "c.png"], mask=[None, "b_long_mask.png", None]))


def test_a_saved_root_follows_the_table_and_yields_to_its_own_images(lesions, tmp_path):
    schema = saved(load_data("set/meta.csv", label="dx", image_root=tmp_path / "set"))
    write("far/some.csv", "image_id", "IM_9")
    assert files(load_inputs("far/some.csv", schema)) == ["set/part_1/IM_9.jpg"]
    images("clinic/IM_9.jpg")
    shutil.copy("far/some.csv", "clinic")
    assert files(load_inputs("clinic/some.csv", schema)) == ["clinic/IM_9.jpg"]
    shutil.move("set", "moved")
    assert files(load_like("moved/meta.csv", schema).inputs) == lesions


@pytest.fixture
def split_folders():
    """As Roboflow exports them."""
    for folder, count in {"train": 5, "valid": 2, "test": 3}.items():
        images(*(f"set/{folder}/{n}.jpg" for n in range(count)))
        rows = (f"{n}.jpg, {n % 2}, {1 - n % 2}, {n // 2 % 2}" for n in range(count))
        write(f"set/{folder}/_classes.csv", "filename, wart, mole, dark", *rows)
    return ["train"] * 5 + ["val"] * 2 + ["test"] * 3


def test_folders_state_the_splits(split_folders):
    tables = [f"set/{folder}/_classes.csv" for folder in ("train", "valid", "test")]
    for source in ("set", tables):
        data = load_data(source, label="wart,mole")
        assert (data.name, data.split.tolist()) == ("set", split_folders)
        assert len(set(data.inputs.names)) == 10
    assert set(load_data(tables[2], label="wart").split) == {"test"}
    assert noted(load_data(tables[0], label="wart"), "'test/_classes.csv'")
    assert load_data(frame(x=files(data.inputs))).split.tolist() == split_folders
    Path(tables[2]).unlink()
    with pytest.raises(LeverError, match="test has no table"):
        load_data("set", label="wart")


def test_a_model_that_was_trained_on_a_random_split_keeps_it(split_folders):
    data = load_data("set", label="wart")
    order = pd.factorize(np.array(files(data.inputs)), sort=True)[0]
    drawn = assign_splits(None, data.labels.numpy(), order)
    earlier = replace(data.schema, split=split_digest(drawn))
    assert load_like("set", earlier).split.tolist() == drawn.tolist() != split_folders
    assert load_like("set", data.schema).split.tolist() == split_folders


def test_marks_say_yes_in_classes_and_concepts():
    """As PH2."""
    table = frame(Nevus=["X", "", "x", ""], Melanoma=["", "X", "", ""], red=["", "X", "X", "?"])
    table = table.drop(columns="label")
    data = load_data(table, label=["Nevus", "Melanoma"], blank="no")
    assert (data.classes, data.labels.tolist()) == (("Nevus", "Melanoma"), [0, 1, 0, -1])
    assert labels_of(data) == {"red": [0, 1, 1, -1]}
    assert noted(load_data(table, label=["Nevus", "Melanoma"]), "use blank='no': 'red'")
    assert load_data(table, label="Melanoma", blank="no").labels.tolist() == [0, 1, 0, 0]


def test_lists_become_a_concept_for_each_value():
    cells = ["a&b", "B | a", '{"choices": ["c", "a"]}', "", "c", "a&not seen"]
    table = frame(tags=cells, hue=["dark  red", "g"] * 3)
    assert noted(load_data(table, concepts="tags"), "'tags' seems to list values")
    data = load_data(table, multi_value="&|", unknown="not seen", concepts="tags")
    assert labels_of(data) == {
        "tags::a": [1, 1, 1, -1, 0, 1],
        "tags::B": [1, 1, 0, -1, 0, -1],
        "tags::c": [0, 0, 1, -1, 1, -1],
    }
    assert "hue" in load_data(table, multi_value="&|").concept_set.by_name
    later = load_like(frame(tags=["b", "c"]), saved(data)).aligned_to(data.schema)
    assert later.concepts.tolist() == [[0, 1, 0], [0, 0, 1]]
    rims = load_data(frame(rim=["ill-set - a&b", "a"] * 2), multi_value=["&", " - "])
    assert rims.concept_names == ["rim::a", "rim::b", "rim::ill-set"]
    assert not noted(load_data(frame(hue=["black & white", "red"] * 2)), "list")


def test_one_listed_value_may_be_the_class():
    """As ChestX-ray14."""
    table = frame(found=["Mass|Edema", "None", "Edema", "Mass"]).drop(columns="label")
    data = load_data(
        table, multi_value="|", label="found::Mass", ignore="found::None", concepts="found"
    )
    assert (data.classes, data.labels.tolist()) == (("no", "yes"), [1, 0, 0, 1])
    assert labels_of(data) == {"found::Edema": [1, 0, 1, 0]}
    assert load_like(table[1:3], saved(data)).classes == ("no",)


def test_further_words_and_codes_mean_unknown():
    halo = ["yes", "Not  available", "no", ""]
    table = frame(x=[99, 2.5, 3, 4], label=["a", "b", "99", "a"], halo=halo, rim=[0, 1, 99.0, 1])
    assert noted(load_data(table, ignore="rim"), "'Not  available' counts as a value")
    data = load_data(table, unknown=["not available", 99, "typo"], blank="no")
    assert labels_of(data) == {"halo": [1, -1, 0, 0], "rim": [0, 1, -1, 1]}
    assert (data.labels.tolist(), data.inputs.values[0, 0]) == ([0, 1, -1, 0], 99)
    assert noted(data, "No cell says 'typo'")


def test_bins_make_ranges_in_their_order():
    sizes = [5.9, 6, 100, 11.9, 12, nan, -1]
    data = load_data(frame(size=sizes), bins={"size": np.array([6, 12, 500])}, unknown=[-1])
    values = data.concept_set.by_name["size"].values
    assert values == ("under 6", "6 to under 12", "12 to under 500", "500 or more")
    expected = pd.get_dummies(pd.cut(sizes[:5], [0, 6, 12, 500, np.inf], right=False))
    assert data.concepts[:5].tolist() == expected.to_numpy().tolist()
    assert data.concepts[5:].isnan().all()
    later = load_like(frame(size=[700]), saved(data)).aligned_to(data.schema)
    assert later.concepts.tolist() == [[0, 0, 0, 1]]
    assert len(load_inputs(frame(other=[1]), saved(data))) == 1


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"a": [1, 1], "b": [0, 1]}, {"label": ["a", "b"]}, "row 1 of DataFrame has 'a', 'b'"),
        ({"a": [0.7, 0], "b": [0, 1]}, {"label": ["a", "b"]}, "'a' has '0.7'"),
        ({"a": [1, 0]}, {"label": "a,bb"}, "Unknown column 'bb'"),
        ({"a": [1, 7]}, {"bins": {"a": [12, 6]}}, "rising edges"),
        ({"a": [1, 7]}, {"bins": "6,12"}, "rising edges"),
        ({"a": ["1", "big"]}, {"bins": "a=6"}, "'big' in row 1"),
        ({"a": [1, 7]}, {"bins": "a=6", "inputs": "a"}, "both bins= and inputs="),
        ({"a": [1, 0]}, {"image_root": "."}, "names an image"),
        ({"a": [1, 0]}, {"sheet": "s"}, "does not apply to a DataFrame"),
        ({"a": [Image.new("L", (1, 1))] * 2}, {}, "'a' of the DataFrame holds images"),
        ({"a": list(np.ones((2, 3)))}, {}, "images or arrays"),
    ],
)
def test_a_mistake_is_named(columns, options, message):
    with pytest.raises(LeverError, match=message):
        load_data(frame(**columns), **options)


def test_concepts_that_give_the_class_away_are_noted():
    kind = np.arange(24) % 3
    table = frame(label=kind == 0, b=kind == 1, c=kind == 2, fair=np.arange(24) < 9)
    assert noted(load_data(table), "Together, 'b', 'c' give the class away")
    assert not noted(load_data(table, ignore="c"), "away")
    assert noted(load_data(table.assign(code=[*"pqr"] * 8)), "gives the class away: 'code'.")


def test_a_data_frame_gives_what_its_csv_gives():
    images(*(f"{n}.png" for n in range(6)))
    table = pd.DataFrame(
        {
            "label": pd.Categorical([2, 1, None, 1, 2, 1], categories=[3, 2, 1]),
            "flag": pd.array([True, None, False, True, False, True], dtype="boolean"),
            "grade": pd.array([1, 2, None, 3, 1, 2], dtype="Int64"),
            "soft": np.float32([0.1, 0.7, nan, 1, 0, 0.3]),
            "hue": pd.array(["r", None, "g", "r", " G", "r"], dtype="string"),
            "tags": [["a"], ["a", "b"], [], None, ["b"], ["a"]],
            7: [True, False] * 3,
        },
        index=[Path(f"{n}.png") for n in range(6)],
    )
    for variant in (table, table.rename_axis("file"), table.reset_index().iloc[[4, 0, 3, 1]]):
        before = variant.copy()
        variant.to_csv("t.csv")
        ours, theirs = (load_data(source, multi_value=";") for source in (variant, "t.csv"))
        assert labels_of(ours) == labels_of(theirs)
        assert (ours.classes, files(ours.inputs)) == (theirs.classes, files(theirs.inputs))
        assert torch.equal(ours.labels, theirs.labels)
        assert ours.split.tolist() == theirs.split.tolist()
        pd.testing.assert_frame_equal(variant, before)
    assert labels_of(ours)["tags::b"] == [1, 0, -1, 1]


def test_an_annotation_tools_records_are_no_concepts():
    table = frame(annotator=[1, 2, 3, 1], c=[0, 1, 1, 0])
    data = load_data(table)
    assert (data.inputs.columns, data.concept_names) == (("x",), ["c"])
    assert len(load_data(table, concepts="annotator").concept_names) == 3


def test_a_command_prints_what_was_guessed(lesions, capsys):
    options = DataOptions(
        label="dx", ignore="lesion_id", image_root="set", bins=["age=50"], unknown=["f", "p,q"]
    )
    assert options.make_from(["set/meta.csv"], lambda data: data.options)["unknown"] == [
        "f",
        "p",
        "q",
    ]
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("column 'image_id'", "column 'dx'", "60/20/20"))
