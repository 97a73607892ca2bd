"""The manual's examples run, page by page, and the links, files and commands that it names exist.

A page's examples get nothing but what its paragraph "The examples assume that you have ..." names.
"""

import re
import runpy
import shlex
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
import torch
from quick import blank_charts, quick_audits, quick_epochs, quick_probes
from toys import NAMES, toy_data, toy_network, toy_tensors
from wrapped_toys import foreign_parts

import conceptlever as cl
from conceptlever.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# Examples that need a download, a running server or a slow export. Their features have own tests.
NOT_RUN = ('"hf:', "import httpx", "import onnxruntime", ".pt2")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, *languages):
    return re.findall(rf"```(?:{'|'.join(languages)})\n(.*?)```", page.read_text("utf-8"), re.S)


def examples(page):
    return [block for block in blocks(page, "python") if not any(word in block for word in NOT_RUN)]


def assumed(page):
    """The names in the paragraph that says what the reader has. It stands before the first code."""
    top = page.read_text("utf-8").split("```")[0]
    paragraph = re.search(r"^The examples? assumes? that you have (.*?)\n\n", top, re.S | re.M)
    return re.findall(r"`([\w.]+)`", paragraph[1]) if paragraph else []


@cache
def digits_and_model():
    data = cl.load_data("digits")
    return {"data": data, "model": cl.train(data, epochs=5)}


def own_tensors():
    x, labels, concepts = toy_tensors()
    table = pd.DataFrame(x.numpy()).add_prefix("x")
    table["cell_type"], table["granular"] = labels.numpy(), concepts[:, 0].numpy()
    table["patient"] = [f"p{row // 3}" for row in table.index]
    table.to_csv("cells.csv", index=False)
    return {"x": x, "labels": labels, "concepts": concepts, "names": NAMES}


def own_networks():
    data, (predictor, head) = toy_data(), foreign_parts()
    activations = torch.cat([0.1 + 0.8 * data.concepts[:, :3], data.concepts[:, 3:]], dim=1)
    parts = {"predictor": predictor, "head": head, "activations": activations}
    return {"data": data, "net": toy_network(), **parts}


READERS_OWN = {"data": own_tensors, "networks": own_networks}


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name_of)
@quick_audits()
@quick_probes()
@blank_charts()
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("out").mkdir()
    Path("out/report.html").write_text("as the demo leaves it")
    names, is_guide = {}, page.parent.name == "guides"
    if is_guide and assumed(page):
        available = READERS_OWN.get(page.stem, digits_and_model)()
        names = {name: value for name, value in available.items() if name in assumed(page)}
    # The tutorial asserts that its models are good. A guide's examples only have to run.
    with quick_epochs() if is_guide else nullcontext():
        for block in examples(page):
            exec(compile(block, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_paths_lead_somewhere(page):
    text = page.read_text("utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
    for source in re.findall(r"(?<![\w./])(?:\w+/)+\w+\.py\b", text):
        assert (ROOT / source).exists() or (ROOT / "src/conceptlever" / source).exists(), source


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")], ids=name_of)
def test_the_commands_parse(page):
    for block in blocks(page, "sh"):
        for line in re.findall(r"^conceptlever (.*)", block.replace("\\\n", ""), re.M):
            app.parse_args(shlex.split(line, comments=True), exit_on_error=False, print_error=False)


def test_every_page_is_listed():
    listed = {
        (index.parent / target).resolve()
        for index in (ROOT / "README.md", ROOT / "docs/results/README.md")
        for target in re.findall(r"\]\(([^)#]*\.md)", index.read_text("utf-8"))
    }
    assert [name_of(page) for page in PAGES[1:] if page.resolve() not in listed] == []


def test_the_reference_is_up_to_date():
    script = runpy.run_path(str(ROOT / "docs/make_reference.py"))
    is_current = script["PAGE"].read_text("utf-8") == script["reference"]()
    assert is_current, "docs/reference.md is stale. Run: python docs/make_reference.py"
