"""`conceptlever learn` reads reviewed cases in every form, and `tune` points to it."""

import zipfile

import pandas as pd
import pytest
import torch
from PIL import Image
from quick import quick_epochs
from toys import write_image_table

import conceptlever as cl
from conceptlever.cli import main
from conceptlever.data.tables.reviewed_table import read_added_cases, read_reviewed
from conceptlever.methods import learn


@pytest.fixture
def squares(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (16, 16), "red").save("new.png")
    return cl.load_data(write_image_table(tmp_path, 40), image_size=4)


def table(folder, text):
    (folder / "edits.csv").write_text(text)
    return folder / "edits.csv"


@quick_epochs()
def test_both_exports_are_learnt_from_and_tune_warns(
    squares, tmp_path, capsys, caplog, monkeypatch
):
    monkeypatch.setattr(learn, "SCHEDULE", learn.SCHEDULE.lasting(1))
    cl.train(squares, backbone="mlp", epochs=20).save("m")
    train, test = (squares.inputs.name(int(squares.rows(s)[0])) for s in ("train", "test"))
    table(tmp_path, f"input,light\n{train},yes\n{test},no\n")
    with zipfile.ZipFile("added.zip", "w") as archive:
        archive.write("new.png", "images/upload.png")
        archive.writestr("corrections.csv", "input,red,label\nupload.png,yes,hot\n")
    command = "learn m --data squares.csv --edits edits.csv added.zip --out n"
    assert main(command.split()) == 0
    printed = capsys.readouterr().out
    for part in ("3 of 3", "1 with the expert's class", "1 with their class in", "1 test rows"):
        assert part in printed
    assert (
        len(squares.aligned_to(cl.load("n").schema).rows("test")) == len(squares.rows("test")) - 1
    )
    assert main(["tune", "m", "--data", "squares.csv", "--edits", "edits.csv", "--out", "t"]) == 0
    assert "1 of the 2 corrected rows are ignored" in caplog.text


def test_a_table_names_rows_and_new_files(squares, tmp_path, caplog):
    path = table(tmp_path, "file,red,Class,lihgt\n3.png,no,,\nnew.png,,HOT,no\n1.png,yes,cold,\n")
    inputs, answers, classes = read_reviewed(path, squares.schema, squares.inputs)
    x = inputs.take(torch.arange(3))
    assert x[[0, 2]].equal(squares.inputs.take(torch.tensor([3, 1])))
    assert x[1].mean((1, 2)).tolist() == [1, 0, 0]
    assert answers[:, squares.concept_names.index("red")].nan_to_num(-1).tolist() == [0, -1, 1]
    assert classes == ["", "HOT", "cold"]
    assert "are not used: 'lihgt'" in caplog.text


@pytest.mark.parametrize(
    "column", [[0.5 * k for k in range(60)], [f"it is note {k}" for k in range(60)]]
)
def test_a_table_holds_its_own_inputs(column, tmp_path, caplog):
    frame = pd.DataFrame({"x": column, "kind": ["a", "b"] * 30, "big": ["no", "no", "yes"] * 20})
    data = cl.load_data(frame, label="kind", inputs="x")
    path = table(tmp_path, f"big,x,kind\nyes,{column[7]},\n,,\n,{column[2]},b\n")
    inputs, answers, classes = read_reviewed(path, data.schema, data.inputs, assumed=True)
    assert list(inputs.take(torch.arange(2))) == list(data.inputs.take(torch.tensor([7, 2])))
    assert (answers[:, 0].nan_to_num(-1).tolist(), classes) == ([1, -1], ["", "b"])
    assert not caplog.text
    path = table(tmp_path, "input,big\nrow 3,yes\n")
    for assumed in (False, True):
        read_reviewed(path, data.schema, data.inputs, assumed)
        assert ("are taken as rows of the data" in caplog.text) == assumed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("input,red\nlost.png,yes\n", "Unknown input in row 2"),
        ("input,red\n1.png,yes\n1.png,no\n", "second time in row 3"),
        ("input,label\n1.png,warm\n", "Unknown class in row 2"),
        ("input,colour\n1.png,red\n", "no column for the class"),
        ("red,light\nyes,no\n", "1 rows for 40 inputs"),
    ],
)
def test_mistakes_in_a_table_are_refused(squares, tmp_path, text, message):
    with pytest.raises(cl.LeverError, match=message):
        read_reviewed(table(tmp_path, text), squares.schema, squares.inputs)


def test_another_zip_file_is_refused(squares, tmp_path):
    with zipfile.ZipFile("other.zip", "w") as archive:
        archive.write("new.png")
    with pytest.raises(cl.LeverError, match="no export of added cases"):
        read_added_cases(tmp_path / "other.zip", squares.schema, tmp_path / "unpacked")
