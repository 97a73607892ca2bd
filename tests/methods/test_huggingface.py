"""Hugging Face classifiers of images and text."""

import json
import shutil
import socket
import sys

import numpy as np
import pytest
import torch
import transformers as hf
from hub_toys import MEAN, STD, one_by_one, reviews, saved, tiny, tokenizer
from PIL import Image
from quick import blank_charts, quick_audits, quick_probes
from torch import nn
from toys import accuracy, write_image_table

import conceptlever as cl
from conceptlever.cli import main
from conceptlever.models.backbones.features import Features

TEXTS = ["good food", "so so and well bad food staff", "unheard of", "well " * 50]


@pytest.fixture(autouse=True)
def _quick_and_offline(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a connection was made"))
    with quick_probes():
        yield


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_image_table(tmp_path_factory.mktemp("squares"), rows=20)


@pytest.fixture(scope="module")
def squares(table):
    return cl.load_data(table, image_size=16)


@pytest.mark.parametrize(
    ("kind", "layer", "taken", "pool", "alone"),
    [
        ("bert", None, "bert.pooler", "mean", True),
        ("distilbert", None, "classifier:input", "mean", True),
        ("roberta", None, "classifier.out_proj:input", "mean", True),
        ("gpt2", None, "transformer.ln_f", "last", True),
        ("bert", "bert.encoder.layer.1", "bert.encoder.layer.1", "first", True),
        ("bert", "bert.encoder.layer.0", "bert.encoder.layer.0", "mean", False),
    ],
)
def test_a_text_classifier_keeps_its_logits_and_is_saved_whole(
    kind, layer, taken, pool, alone, tmp_path
):
    network, data = tiny(kind), reviews()
    model = cl.attach(saved(network, tmp_path / "hf"), layer, data)
    cut = model.backbone.cut
    assert (cut.pool, cut.traced) == (pool, alone)
    assert cut.layer == taken
    assert set(model.encode(TEXTS)) == ({"z"} if alone else {"z", "input"})
    model.save(tmp_path / "model")
    shutil.rmtree(tmp_path / "hf")
    loaded = cl.load(tmp_path / "model")
    torch.testing.assert_close(loaded(TEXTS), one_by_one(network, TEXTS), atol=1e-4, rtol=1e-4)
    together = loaded.predict(TEXTS, {"tasty": "yes"})
    by_itself = loaded.predict(TEXTS[:1], {"tasty": "yes"})
    torch.testing.assert_close(together.logits[:1], by_itself.logits, atol=1e-2, rtol=1e-2)
    assert together.concepts[:, 0].min() > 0.5


def test_the_probe_on_middle_tokens_reads_their_mean_without_padding():
    network, layer = tiny("bert"), "bert.encoder.layer.0"
    model = cl.attach(network, layer, reviews(), tokenizer=tokenizer())
    ids = tokenizer()(TEXTS[0], return_tensors="pt")["input_ids"]
    tokens = network(ids, output_hidden_states=True).hidden_states[1]
    torch.testing.assert_close(model.encode(TEXTS)["z"][:1], tokens.mean(1))


@pytest.mark.parametrize(
    ("kind", "layer", "pool"),
    [
        ("resnet", None, "mean"),
        ("resnet", "resnet.encoder.stages.1", "mean"),
        ("vit", None, "mean"),
        ("vit", "vit.layernorm", "first"),
        ("dinov2", None, "mean"),
    ],
)
def test_an_image_classifier_brings_its_preprocessing(kind, layer, pool, table, tmp_path):
    network, data = tiny(kind), cl.load_data(table)
    folder = saved(network, tmp_path / "hf")
    cl.attach(f"hf:{folder}", layer, data).save(tmp_path / "model")
    model = cl.load(tmp_path / "model")
    assert model.schema.input_shape == (3, 16, 16)
    assert model.backbone.cut.pool == pool
    images = [Image.open(table.parent / f"{row}.png") for row in range(3)]
    pixels = hf.AutoImageProcessor.from_pretrained(folder)(images, return_tensors="pt")
    x = torch.tensor(np.stack(images)).permute(0, 3, 1, 2) / 255
    assert set(model.encode(x)) == {"z"}
    torch.testing.assert_close(model(x), network(**pixels).logits, atol=1e-4, rtol=1e-4)
    # The input attack follows this gradient.
    x, (mean, std) = x.requires_grad_(), torch.tensor([MEAN, STD])[..., None, None]
    ours, theirs = (
        torch.autograd.grad(logits[:, 0].sum(), x)[0]
        for logits in (model(x), network((x - mean) / std).logits)
    )
    assert (ours - theirs).norm() < 1e-3 * theirs.norm()


def test_an_instance_is_normalised_only_if_its_source_says_how(squares, tmp_path, caplog):
    network, x = tiny("resnet"), squares.inputs.take(torch.arange(3))
    cl.attach(network, data=squares).save(tmp_path / "model")
    assert "pixels in [0, 1]" in caplog.text
    torch.testing.assert_close(cl.load(tmp_path / "model")(x), network(x).logits)
    again = type(network).from_pretrained(saved(network, tmp_path / "hf"))
    mean, std = torch.tensor([MEAN, STD])[..., None, None]
    torch.testing.assert_close(cl.attach(again, data=squares)(x), network((x - mean) / std).logits)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (("HOT", "Cold"), ("hot", "cold")),
        (("warm", "hot", "warm", "cold"), ("warm (0)", "hot", "warm (2)", "cold")),
        (("a", "b"), ("cold", "hot")),
    ],
)
def test_classes_are_matched_by_name(theirs, ours, squares):
    assert cl.attach(tiny("resnet", theirs), data=squares).classes == ours


@pytest.mark.parametrize("theirs", [("hot", "icy"), ("a", "b", "c")])
def test_classes_that_cannot_be_matched_are_refused(theirs, squares):
    with pytest.raises(cl.LeverError, match=r"does not name: 'cold'.*classes="):
        cl.attach(tiny("resnet", theirs), data=squares)


@pytest.mark.parametrize(
    ("method", "train_backbone"), [("cbm", None), ("blackbox", None), ("cem", True)]
)
def test_text_is_trained_on_a_sentence_encoder(method, train_backbone, tmp_path, monkeypatch):
    encoder, data = tiny("bert").bert, reviews()
    name = f"hf:{saved(encoder, tmp_path / 'hf')}"
    monkeypatch.setattr("conceptlever.models.backbones.named.SENTENCE_ENCODER", name)
    cl.train(data, method, train_backbone=train_backbone, epochs=3).save(tmp_path / "model")
    shutil.rmtree(tmp_path / "hf")
    model = cl.load(tmp_path / "model")
    assert not model.backbone.blueprint.is_built_in
    mean = encoder(tokenizer()(TEXTS[0], return_tensors="pt")["input_ids"])[0].mean(1)
    assert torch.allclose(model.backbone(TEXTS)["z"][:1], mean, atol=1e-4) != bool(train_backbone)


def test_an_image_model_serves_as_a_backbone(squares, tmp_path):
    folder = saved(tiny("vit"), tmp_path / "hf")
    cl.train(squares, "blackbox", backbone=str(folder), epochs=100).save(tmp_path / "model")
    rows = squares.rows("test")
    logits = cl.load(tmp_path / "model")(squares.inputs.take(rows))
    assert accuracy(logits, squares.labels[rows]) == 1


@quick_audits()
@blank_charts()
def test_text_is_attached_tuned_and_audited_by_command(tmp_path, capsys):
    data, folder = reviews(), saved(tiny("distilbert"), tmp_path / "hf")
    rows = zip(data.inputs.texts, data.labels, data.concepts.int().tolist(), strict=True)
    lines = [f"{text.strip()},{data.classes[y]},{a},{b}" for text, y, (a, b) in rows]
    table, model, tuned = (str(tmp_path / name) for name in ("t.csv", "model", "tuned"))
    (tmp_path / "t.csv").write_text("\n".join(["text,label,tasty,served", *lines]))
    assert (
        main(["attach", table, "--inputs", "text", "--network", str(folder), "--out", model]) == 0
    )
    assert "cut at classifier:input" in capsys.readouterr().out
    assert main(["tune", model, "--data", table, "--out", tuned]) == 0
    assert main(["audit", tuned, "--data", table, "--out", str(tmp_path / "out")]) == 0
    (entry,) = json.loads((tmp_path / "out" / "report.json").read_text())["models"]
    assert entry["corrected_accuracy"] == 1
    assert "input-attack-not-applicable" in [finding["id"] for finding in entry["findings"]]


def test_cached_text_belongs_to_its_tokenizer():
    data, rows = reviews(), torch.arange(60)
    short = tokenizer()
    short.model_max_length = len(short(data.inputs.texts[0])["input_ids"])
    for words in (tokenizer(), short):
        backbone = cl.attach(tiny("bert"), data=data, tokenizer=words).backbone
        z = Features(backbone, data.inputs).of(rows)["z"]
        torch.testing.assert_close(z, backbone(data.inputs.take(rows))["z"])


class Bag(nn.Module):
    """A user's own class that takes strings, and pads them itself."""

    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(128, 8, padding_idx=0), nn.Linear(8, 2)

    def forward(self, texts):
        return self.head(self.words(self.encode(texts)).sum(1))

    def encode(self, texts):
        rows = [torch.tensor(list(text.encode())) for text in texts]
        return nn.utils.rnn.pad_sequence(rows, batch_first=True)


class Masked(Bag):
    def forward(self, input_ids, attention_mask):
        return self.head((self.words(input_ids) * attention_mask[..., None]).sum(1))


def test_a_users_own_class_takes_strings_or_tokens(tmp_path):
    bag, masked = Bag(), Masked()
    torch.testing.assert_close(cl.attach(bag, data=reviews())(TEXTS), bag(TEXTS))
    with pytest.raises(cl.LeverError, match=r"Choose a (later )?layer"):
        cl.attach(bag, "words", reviews())
    cl.attach(masked, "words", reviews(), tokenizer=tokenizer()).save(tmp_path / "model")
    tokens = tokenizer()(TEXTS, padding=True, truncation=True, return_tensors="pt")
    expected = masked(tokens["input_ids"], tokens["attention_mask"])
    torch.testing.assert_close(cl.load(tmp_path / "model", network=Masked())(TEXTS), expected)


@pytest.fixture
def text_model(tmp_path):
    cl.attach(tiny("bert"), data=reviews(), tokenizer=tokenizer()).save(tmp_path / "model")
    return tmp_path / "model"


def test_a_model_of_text_takes_only_a_list_of_strings(text_model):
    model = cl.load(text_model)
    for x in ("good food", [], ["good", None], torch.zeros(2, 3), ["\ud800"]):
        with pytest.raises(cl.LeverError, match=r"list with a string|half of a character"):
            model.predict(x)


def test_a_tokenizer_that_is_cut_off_or_missing_is_named(text_model):
    path = text_model / "tokenizer.json"
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(cl.LeverError, match="tokenizer is damaged or cut off"):
        cl.load(text_model)
    path.unlink()
    with pytest.raises(cl.LeverError, match=r"lacks 'tokenizer\.json'"):
        cl.load(text_model)


def test_code_that_a_folder_names_is_never_run(text_model, tmp_path):
    folder, expected = saved(tiny("bert"), tmp_path / "hf"), cl.load(text_model)(TEXTS)
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = ("AutoConfig", "AutoModelForSequenceClassification")
    named = {"auto_map": dict.fromkeys(classes, "own.Own"), "attn_implementation": "own"}
    config = json.loads((folder / "config.json").read_text()) | named
    (folder / "config.json").write_text(json.dumps(config))
    torch.testing.assert_close(cl.attach(folder, data=reviews())(TEXTS), expected)
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "own"}))
    with pytest.raises(cl.LeverError, match="never run"):
        cl.attach(folder, data=reviews())
    description = json.loads((text_model / "model.json").read_text())
    description["backbone"]["blueprint"]["config"] |= named
    del description["checksums"]
    (text_model / "model.json").write_text(json.dumps(description))
    assert torch.equal(cl.load(text_model)(TEXTS), expected)
    description["backbone"]["blueprint"]["config"]["model_type"] = "timm_wrapper"
    (text_model / "model.json").write_text(json.dumps(description))
    with pytest.raises(cl.LeverError, match="is not opened"):
        cl.load(text_model)
    assert not (tmp_path / "ran").exists()


def test_an_unfit_source_names_its_cause(squares, tmp_path):
    tiny("bert").save_pretrained(tmp_path / "wordless")
    tiny("vit").save_pretrained(tmp_path / "bare")
    for network, data, message in [
        (saved(tiny("bert").bert, tmp_path / "headless"), reviews(), "no trained weights"),
        (tmp_path / "headless", squares, "no classifier of images"),
        (tmp_path / "wordless", reviews(), "tokenizer"),
        (tiny("bert"), reviews(), "tokenizer="),
        (tmp_path / "bare", squares, "normalise="),
        (tmp_path, squares, r"config\.json"),
        (tmp_path / "nowhere", squares, "no folder"),
    ]:
        with pytest.raises(cl.LeverError, match=message):
            cl.attach(network, data=data)
    with pytest.raises(cl.LeverError, match="`attach` and network="):
        cl.load(tmp_path / "bare")
    with pytest.raises(cl.LeverError, match="inputs are text"):
        cl.train(reviews(), backbone="small")


def test_without_transformers_the_error_says_what_to_install(text_model, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    for call in (lambda: cl.load(text_model), lambda: cl.train(reviews())):
        with pytest.raises(cl.LeverError, match=r'pip install "\.\[transformers\]"'):
            call()


def test_no_copy_of_ours_would_fetch_kernels_on_cuda(tmp_path):
    folder, data = saved(tiny("bert"), tmp_path / "hf"), reviews()
    theirs = hf.AutoModelForSequenceClassification.from_pretrained(folder)
    before = getattr(theirs, "use_kernels", False)
    for model in (cl.attach(theirs, None, data), cl.train(data, backbone=str(folder), epochs=1)):
        assert not any(getattr(part, "use_kernels", False) for part in model.modules())
    assert getattr(theirs, "use_kernels", False) == before
