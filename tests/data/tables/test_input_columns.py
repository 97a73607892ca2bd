"""Numeric inputs with blanks, categorical inputs and constant ones."""

import json
from dataclasses import replace

import pandas as pd
import pytest
import torch

import conceptlever as cl
from conceptlever.data.load import load_inputs, load_like
from conceptlever.data.tables.coding.input_columns import frame_inputs

# The median age is 30 in the training rows, and 70 in all.
TABLE = """split,label,round,age,site,smoker,flat
train,a,1,20,arm,yes,0.1
train,b,0,30,Leg,no,0.1
train,a,1,70,leg,No,0.1
train,b,0,,leg,,0.1
val,a,1,80,,yes,0.1
test,a,1,90,back,yes,0.7
test,b,0,95,arm,no,0.1
"""
LATER = "flat,smoker,SITE,age\n,TRUE,LEG ,\n0.1,0,ear,41\n"
LATER_INPUTS = torch.tensor([[30, 0, 1, 1, 0.1], [41, 0, 0, 0, 0.1]])
INPUTS = "age,site,smoker,flat"


def write(folder, text, name="t.csv"):
    (folder / name).write_text(text)
    return folder / name


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return cl.load_data(write(tmp_path_factory.mktemp("table"), TABLE), inputs=INPUTS)


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "model"
    cl.train(data, epochs=1).save(folder)
    return cl.load(folder)


def test_fills_and_categories_come_from_the_training_rows_and_are_noted(data):
    assert data.inputs.columns == ("age", "site=arm", "site=leg", "smoker", "flat")
    assert data.inputs.values[3:6, :4].tolist() == [[30, 0, 1, 0], [80, 0, 0, 1], [90, 0, 0, 1]]
    assert [c.type for c in data.inputs.numeric_columns[:4]] == ["integer", *["binary"] * 3]
    notes = "\n".join(data.notes)
    for part in ("'age' (1, with 30)", "'site' (1)", "'site' ('back')", "no weight: 'flat'."):
        assert part in notes


def test_a_saved_model_encodes_later_files_and_frames_alike(model, tmp_path, caplog):
    path = write(tmp_path, LATER)
    assert torch.equal(load_inputs(path, model.schema).values, LATER_INPUTS)
    assert "'site' ('ear')" in caplog.text
    frame = pd.read_csv(path).assign(remark="unused")
    one_hot = pd.DataFrame(LATER_INPUTS.numpy(), columns=model.schema.input_columns).iloc[:, ::-1]
    for given in (frame, frame.convert_dtypes(), one_hot):
        assert torch.equal(model.checked_inputs(given), LATER_INPUTS)
    assert torch.equal(model.predict(frame).logits, model.predict(LATER_INPUTS).logits)
    with pytest.raises(cl.LeverError, match="one column 'age', and the table has 0"):
        model.predict(frame.drop(columns="age"))
    with pytest.raises(cl.LeverError, match="'age' should hold plain numbers, but has 'old'"):
        model.predict(frame.assign(age="old"))


def test_data_that_was_loaded_alone_gets_the_model_s_coding(model, tmp_path):
    text = "label,round,flat,smoker,site,age\na,1,,yes,LEG,\nb,0,0.1,no,ear,41\n"
    path = write(tmp_path, text, "test.csv")
    for later in (cl.load_data(path, inputs=INPUTS), load_like(path, model.schema)):
        aligned = later.aligned_to(model.schema)
        assert torch.equal(aligned.inputs.values, LATER_INPUTS)
        fills = [note for note in aligned.notes if "filled in" in note]
        assert len(fills) == 1
        assert "'age' (1, with 30)" in fills[0]


def test_a_model_without_a_saved_fill_refuses_a_blank(data, tmp_path):
    saved = json.loads(json.dumps(data.schema.to_json()))
    del saved["input_coding"]
    old = replace(cl.Schema.from_json(saved), input_columns=("age",), input_shape=(1,), options={})
    with pytest.raises(cl.LeverError, match="'age' is blank in 1 of 2 rows"):
        load_inputs(write(tmp_path, LATER), old)


def test_a_constant_column_gets_no_weight(model):
    moved = LATER_INPUTS + torch.tensor([0, 0, 0, 0, 1e6])
    assert torch.equal(model.predict(moved).logits, model.predict(LATER_INPUTS).logits)
    assert not torch.equal(model.predict(moved + 1).logits, model.predict(moved).logits)


@pytest.mark.parametrize(
    ("values", "noted"),
    [([2**24, 2**24 + 1, 5], True), ([1e6, 1e6 + 0.01, 1e6 + 9], True), ([1, 1 + 1e-9, 5], False)],
)
def test_values_that_float32_merges_are_noted(tmp_path, values, noted):
    path = write(tmp_path, "label,x\n" + "".join(f"a,{value!r}\n" for value in values))
    assert any("float32" in note for note in cl.load_data(path, inputs="x").notes) == noted


def test_identifiers_are_no_categories(tmp_path):
    path = write(tmp_path, "label,x,id\n" + "".join(f"a,{k},p{k}\n" for k in range(100)))
    with pytest.raises(cl.LeverError, match="'id' has 100 different values"):
        cl.load_data(path, inputs="x,id")


def test_words_for_unknown_and_a_lone_minus_are_read_as_in_training():
    columns = {"x": ["1.5", "not done", "-999"], "test": ["+", "-", "-"]}
    frame = pd.DataFrame(columns).assign(label="a")
    frame = pd.concat([frame] * 4, ignore_index=True).assign(split=["train"] * 9 + ["val"] * 3)
    data = cl.load_data(frame, inputs="x,test", unknown=["not done", "-999"])
    assert any("'x', a number that unknown= names" in note for note in data.notes)
    assert torch.equal(frame_inputs(frame[1:3], data.schema), data.inputs.values[1:3])


def test_a_row_without_any_input_is_noted(data, tmp_path):
    inputs = load_inputs(write(tmp_path, LATER + "-,-,-,-\n"), data.schema)
    assert "every input is blank, and so only guessed: 1." in inputs.coding_notes[-1]
