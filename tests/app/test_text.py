import io
import zipfile
from dataclasses import replace

import pandas as pd
import pytest
import torch
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import WhitespaceSplit
from tokenizers.processors import TemplateProcessing
from torch import nn

import conceptlever as cl
from conceptlever.app.explanations.texts import read_part
from conceptlever.data.load import load_inputs
from conceptlever.data.tables.edit_table import read_edits
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.backbones.text import Tokeniser
from conceptlever.models.kinds.bottleneck import BottleneckModel

TEXTS = [f"Visit {k}: the soup was {'good' if k % 2 else 'very cold'}." for k in range(10)]


class LetterCounts(Backbone):
    def forward(self, texts):
        return {"z": torch.tensor([[float(text.count(c)) for c in "oe"] for text in texts])}


@pytest.fixture
def letters():
    labels = torch.arange(10) % 2
    data = cl.ConceptData.from_tensors(TEXTS, labels, labels[:, None], concept_names=["food"])
    return BottleneckModel(data.schema, LetterCounts(nn.Identity(), width=2)), data


def test_text_is_listed_searched_added_and_exported(serve, letters, tmp_path):
    model, data = letters
    client = serve(model, data)
    assert [case["text"] for case in client.cases(search="COLD soup")] == TEXTS[::2]

    text = '=Good food, "<b>rude</b>" waiter.\nNever again'
    case = client.post("/api/cases", json={"text": text}).json()["id"]
    read = client.edit(case, {"food": "yes"})["verdicts"][0]["before"]["concepts"]["food"]["yes"]
    assert read == pytest.approx(model.read(model.encode([text])).item(), abs=1e-5)
    assert "not text" in client.post(f"/api/cases/{case}/attack").json()["detail"]

    zipfile.ZipFile(io.BytesIO(client.get("/api/uploads.zip").content)).extractall(tmp_path)
    inputs = load_inputs(tmp_path / "inputs.csv", model.schema)
    assert inputs.texts == (text,)
    assert read_edits(tmp_path / "corrections.csv", model.concept_set, inputs).tolist() == [[1]]


def test_texts_that_look_like_blanks_or_tables_survive_the_export(serve, letters, tmp_path):
    model, data = letters
    model.schema = replace(model.schema, options={"unknown": ["not available"]})
    client = serve(model, data)
    texts = ["N/A", "?", "-", "null", "not available", "text", "a;b;c", "a.png", "1,5", "a\r\nb"]
    for text in texts:
        case = client.post("/api/cases", json={"text": text}).json()["id"]
    client.edit(case, {"food": "yes"})
    assert [case["text"] for case in client.cases(search="available")] == ["not available"]
    assert "NUL" in client.post("/api/cases", json={"text": "a\0b"}).json()["detail"]
    zipfile.ZipFile(io.BytesIO(client.get("/api/uploads.zip").content)).extractall(tmp_path)
    inputs = load_inputs(tmp_path / "inputs.csv", model.schema)
    assert inputs.texts == (*texts[:-1], "a\nb")
    edits = read_edits(tmp_path / "corrections.csv", model.concept_set, inputs)
    assert (edits == 1).nonzero().tolist() == [[9, 0]]


def test_a_table_notes_texts_that_may_be_missing_and_refuses_empty_ones():
    frame = pd.DataFrame({"text": [*TEXTS[2:], "NA", "?"], "label": [0, 1] * 5, "food": [0, 1] * 5})
    data = cl.load_data(frame)
    assert data.inputs.texts[-2:] == ("NA", "?")
    assert any("2, namely 'NA', '?'" in note for note in data.notes)
    with pytest.raises(cl.LeverError, match="blank or NA in row 9"):
        cl.load_data(frame.replace("?", None))


@pytest.mark.parametrize(
    ("side", "parts"), [("right", ("", "é🙂 a b", " c d")), ("left", ("é🙂 a ", "b c d", ""))]
)
def test_a_text_that_is_cut_off_is_split_where_the_tokenizer_cuts(side, parts):
    core = Tokenizer(WordLevel({"?": 0, "[CLS]": 1}, "?"))
    core.pre_tokenizer = WhitespaceSplit()
    core.post_processor = TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", 1)])
    core.enable_truncation(4, direction=side)
    tokeniser = Tokeniser(core.to_str(), most=4, pad=0)
    part = read_part(tokeniser, "é🙂 a b c d")
    assert (part.before, part.read, part.after) == parts
    assert read_part(tokeniser, part.read) is None
