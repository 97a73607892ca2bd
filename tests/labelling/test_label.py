import csv
import multiprocessing
import os
import signal
import socket
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import conceptlever as cl
from conceptlever.cli.label import label as label_command
from conceptlever.labelling.label import label
from conceptlever.labelling.phrases import read_phrases
from conceptlever.labelling.rules import relative_rule
from conceptlever.labelling.vision_language import VisionLanguageModel

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

PHRASES = ["red", "a red bird", "blue sky", "sky", "=bird"]
WORDS = ["<pad>", "<unk>", "not", "a", "red", "blue", "bird", "sky", "<end>"]
IMAGES, SIDE, TOKENS, BATCH = 40, 8, 8, 16


@pytest.fixture(autouse=True)
def several_batches(monkeypatch):
    monkeypatch.setattr("conceptlever.runtime.blocks.PASS_ROWS", BATCH)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Gives the folder of a tiny random model of a kind."""
    root = tmp_path_factory.mktemp("models")
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: k for k, word in enumerate(WORDS)}, "<unk>")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.post_processor = tokenizers.processors.TemplateProcessing(
        single="$A <end>", special_tokens=[("<end>", 8)]
    )
    tower = {"hidden_size": 16, "intermediate_size": 16}
    tower |= {"num_hidden_layers": 1, "num_attention_heads": 2}
    text = tower | {"vocab_size": len(WORDS), "max_position_embeddings": TOKENS}
    text |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 8}
    vision = tower | {"image_size": SIDE, "patch_size": 4}
    square = {"height": SIDE, "width": SIDE}
    for kind, sizes in {
        "CLIP": {"size": {"shortest_edge": SIDE}, "crop_size": square},
        "Siglip": {"size": square},
    }.items():
        torch.manual_seed(0)
        config = getattr(transformers, f"{kind}Config")(text_config=text, vision_config=vision)
        for part in (
            getattr(transformers, f"{kind}Model")(config),
            getattr(transformers, f"{kind}ImageProcessor")(**sizes),
            transformers.PreTrainedTokenizerFast(
                tokenizer_object=words,
                pad_token="<pad>",
                model_input_names=["input_ids", "attention_mask"][: 1 + (kind == "CLIP")],
            ),
        ):
            part.save_pretrained(root / kind)
    return lambda kind="Siglip": str(root / kind)


@pytest.fixture
def photos(tmp_path):
    """A folder for each of two classes."""
    random = np.random.default_rng(0)
    for number in range(IMAGES):
        (folder := tmp_path / "photos" / ("=cat", "dog")[number % 2]).mkdir(
            exist_ok=True, parents=True
        )
        pixels = random.integers(128, size=(SIDE, SIDE, 3)) + random.integers(128, size=3)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    return tmp_path / "photos"


def by_phrase(data):
    return data.concepts[:, [data.concept_names.index(phrase) for phrase in PHRASES]]


@pytest.mark.parametrize("kind", ["CLIP", "Siglip"])
def test_the_negation_rule_agrees_with_the_models_own_logits(tiny, photos, tmp_path, kind):
    label(photos, PHRASES, tmp_path / "out.csv", model=tiny(kind), rule="negation")
    data = cl.load_data(tmp_path / "out.csv")
    batch = transformers.AutoProcessor.from_pretrained(tiny(kind))(
        text=PHRASES + [f"not {phrase}" for phrase in PHRASES],
        images=[Image.open(path).convert("RGB") for path in data.inputs.paths],
        padding="max_length",
        max_length=TOKENS,
        return_tensors="pt",
    )
    logits = transformers.AutoModel.from_pretrained(tiny(kind))(**batch).logits_per_image
    expected = torch.ge(*logits.chunk(2, dim=1))
    assert 0 < expected.float().mean() < 1
    assert torch.equal(by_phrase(data), expected.float())


def test_loading_draws_no_progress_bar_into_a_pipe(tiny, capsys):
    VisionLanguageModel(tiny())
    assert not capsys.readouterr().err


def test_phrases_are_read_in_lower_case(tiny):
    capitals, lower = VisionLanguageModel(tiny()).embed_phrases(["A Red Bird", "a red bird"])
    assert torch.allclose(capitals, lower, atol=1e-6)


def test_the_relative_rule_ignores_offsets_of_phrases_and_images_and_the_test_rows():
    truth = torch.eye(5).repeat(4, 1)
    similarity = truth + 10 * torch.arange(5) + 10 * torch.arange(20)[:, None]
    similarity[15:, 0] += 1000
    encoder = SimpleNamespace(embed_phrases=lambda phrases: torch.eye(5))
    said = relative_rule(encoder, similarity, PHRASES, torch.arange(20) < 15)
    assert torch.equal(said[:15], truth[:15].bool())


def test_the_table_keeps_classes_and_splits_and_says_who_labelled(tiny, photos, tmp_path):
    (tmp_path / "phrases.txt").write_text("\n".join(PHRASES))
    out = tmp_path / "new" / "out.csv"
    label_command([str(photos)], phrases=tmp_path / "phrases.txt", out=out, model=tiny())
    source, data = cl.load_data(photos), cl.load_data(out)
    assert [path.resolve() for path in data.inputs.paths] == list(source.inputs.paths)
    assert (data.classes, data.labels.tolist()) == (("=cat", "dog"), source.labels.tolist())
    assert data.split.tolist() == source.split.tolist()
    assert 0.1 < by_phrase(data).mean() < 0.4
    assert "model-labelled by Siglip with the relative rule" in " ".join(data.notes)
    cells = [cell for row in csv.reader(out.read_text().splitlines()) for cell in row]
    assert not any(cell.startswith("=") for cell in cells)


def test_images_in_memory_are_written_beside_the_table(tiny, tmp_path):
    x = torch.randint(256, (10, 1, 6, 6), generator=torch.Generator().manual_seed(0)) / 255
    source = cl.ConceptData.from_tensors(x, range(10), torch.empty(10, 0))
    label(source, PHRASES, tmp_path / "out.csv", model=tiny(), sample=6)
    data = cl.load_data(tmp_path / "out.csv", image_size=6)
    rows = [int(data.classes[index]) for index in data.labels]
    assert len(set(rows)) == 6
    torch.testing.assert_close(data.inputs.take(torch.arange(6))[:, :1], x[rows])


def test_images_need_no_classes(tiny, photos, tmp_path):
    (photos / "list.csv").write_text("file\ndog/1.png\ndog/3.png\ndog/5.png\n")
    for number, (source, rows) in enumerate([(photos / "dog", 20), (photos / "list.csv", 3)]):
        done = label(source, PHRASES, tmp_path / f"{number}.csv", model=tiny())
        assert done.rows == len(done.path.read_text().splitlines()) - 1 == rows
        compared = rows - done.path.read_text().count(",test,")
        assert [note[:10] for note in done.notes] == ["No classes", f"Only {compared} images"[:10]]


def watch_batches(monkeypatch, on_batch):
    """Calls `on_batch` with each batch that goes through the vision model."""
    run = transformers.SiglipModel.get_image_features

    def watched(model, pixel_values):
        on_batch(pixel_values)
        return run(model, pixel_values=pixel_values)

    monkeypatch.setattr(transformers.SiglipModel, "get_image_features", watched)


@pytest.mark.skipif(not hasattr(os, "fork") or torch.cuda.is_available(), reason="needs a fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_killed_run_goes_on_to_the_same_result(tiny, photos, tmp_path, monkeypatch):
    out, seen = tmp_path / "out.csv", []

    def run_until_killed():
        torch.set_num_threads(1)  # the parent's worker threads do not exist here
        watch_batches(
            monkeypatch, lambda _: len(seen) == 2 and os.kill(os.getpid(), signal.SIGKILL)
        )
        label(photos, PHRASES, out, model=tiny())

    watch_batches(monkeypatch, lambda pixels: seen.append(len(pixels)))
    child = multiprocessing.get_context("fork").Process(target=run_until_killed, daemon=True)
    child.start()
    child.join(120)
    assert (child.exitcode, out.exists()) == (-signal.SIGKILL, False)
    label(photos, PHRASES, out, model=tiny())
    assert seen == [IMAGES - 2 * BATCH]
    monkeypatch.setenv("CONCEPTLEVER_CACHE", str(tmp_path / "empty"))
    label(photos, PHRASES, tmp_path / "whole.csv", model=tiny())
    assert out.read_bytes() == (tmp_path / "whole.csv").read_bytes()


def test_a_cache_that_cannot_be_written_costs_a_warning(
    tiny, photos, tmp_path, monkeypatch, caplog
):
    images = cl.load_data(photos).inputs
    expected = VisionLanguageModel(tiny()).embed_images(images)
    (tmp_path / "file").touch()
    monkeypatch.setenv("CONCEPTLEVER_CACHE", str(tmp_path / "file"))
    assert torch.equal(VisionLanguageModel(tiny()).embed_images(images), expected)
    assert caplog.text.count("Going on without") == 1


def test_embeddings_of_other_pixels_or_weights_are_not_reused(tiny, photos, tmp_path, monkeypatch):
    seen, images = [], cl.load_data(photos).inputs
    watch_batches(monkeypatch, lambda pixels: seen.append(len(pixels)))
    VisionLanguageModel(tiny()).embed_images(images)
    Image.new("RGB", (SIDE, SIDE)).save(images.paths[-1])
    VisionLanguageModel(tiny()).embed_images(images)
    assert seen == [16, 16, 8, 8]
    other = VisionLanguageModel(tiny())
    next(other._model.vision_model.parameters()).data += 1
    other.embed_images(images)
    assert seen[4:] == [16, 16, 8]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"phrases": ["red", "Red "]}, "Line 2 .* repeats"),
        ({"phrases": ["# nothing", ""]}, "no phrase"),
        ({"phrases": ["label"]}, "in other words"),
        ({"phrases": ["red " * 9]}, "beyond the model's 8 tokens"),
        ({"rule": "negated"}, "Nearest: 'negation'"),
        ({"sample": 0}, "at least 1"),
        ({"sample": 1}, "two or more"),
        ({"out": "labels.xlsx"}, r"a \.csv file"),
        ({"out": "taken.csv"}, "exists already"),
        ({"model": "./photos"}, "Cannot load the model"),
        ({"data": cl.ConceptData.from_tensors(["hi"], [0], [[1]])}, "Only images"),
    ],
)
def test_a_mistake_is_named(tiny, photos, tmp_path, monkeypatch, changes, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken.csv").touch()
    with pytest.raises(cl.LeverError, match=message):
        label(**{"data": photos, "phrases": PHRASES, "out": "a.csv", "model": tiny()} | changes)


def test_a_phrase_list_as_people_save_it(tmp_path):
    (tmp_path / "p.txt").write_bytes("\ufeff# birds\r\n red,  round \r\n\r\nblue\u00a0sky".encode())
    assert read_phrases(tmp_path / "p.txt") == ["red, round", "blue sky"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA does not survive a fork")
def test_two_processes_write_the_table_of_one(tiny, photos, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])

    def work(rank):
        os.environ.update(RANK=rank, WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
        torch.set_num_threads(1)
        label(photos, PHRASES, tmp_path / f"{rank}.csv", model=tiny())

    label(photos, PHRASES, tmp_path / "alone.csv", model=tiny())
    monkeypatch.setenv("CONCEPTLEVER_CACHE", str(tmp_path / "empty"))
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=work, args=[rank], daemon=True) for rank in "01"]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
    assert [process.exitcode for process in processes] == [0, 0]
    assert (tmp_path / "0.csv").read_bytes() == (tmp_path / "alone.csv").read_bytes()
    assert not (tmp_path / "1.csv").exists()


def test_the_model_runs_on_the_device_that_is_named(tiny, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert label(photos, PHRASES, tmp_path / "a.csv", model=tiny(), device="cpu").rows == IMAGES
    with pytest.raises(cl.LeverError, match="Cannot work on device='abacus'"):
        label(photos, PHRASES, tmp_path / "b.csv", model=tiny(), device="abacus")
