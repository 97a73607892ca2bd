import io
import zipfile

import pytest
import torch
from torch import nn

import conceptlever as cl
from conceptlever.data.load import load_inputs
from conceptlever.data.tables.edit_table import read_edits
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.bottleneck import BottleneckModel

TEXTS = [f"Visit {k}: the soup was {'good' if k % 2 else 'very cold'}." for k in range(10)]


class LetterCounts(Backbone):
    def forward(self, texts):
        return {"z": torch.tensor([[float(text.count(c)) for c in "oe"] for text in texts])}


def test_text_is_listed_searched_added_and_exported(serve, tmp_path):
    labels = torch.arange(10) % 2
    data = cl.ConceptData.from_tensors(TEXTS, labels, labels[:, None], concept_names=["food"])
    model = BottleneckModel(data.schema, LetterCounts(nn.Identity(), width=2))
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
