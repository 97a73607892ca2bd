"""The manual's Python examples run, page by page, and its links and commands exist."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
import torch
from toys import NAMES, toy_data, toy_network, toy_tensors
from wrapped_toys import foreign_parts

import conceptlever as cl
from conceptlever.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Examples that need a download, or a running server. Their features have tests of their own.
NOT_RUN = ('"hf:', "import httpx")


def blocks(page, *languages):
    return re.findall(rf"```(?:{'|'.join(languages)})\n(.*?)```", page.read_text("utf-8"), re.S)


def readers_own(page):
    """What the examples take the reader to have: a table, a network, and tensors."""
    x, labels, concepts = toy_tensors()
    table = pd.DataFrame(x.numpy()).add_prefix("x")
    table = table.assign(
        **dict(zip(["granularity", "striped", "large"], concepts.T.numpy(), strict=False))
    )
    table["colour"] = [("red", "green", "blue")[c] for c in concepts[:, 3:].argmax(1)]
    if page.stem == "data":
        table = table.assign(
            cell_type=labels.numpy(), patient=[f"p{row // 3}" for row in table.index]
        )
    else:
        table = table.assign(label=labels.numpy())
    table.to_csv("cells.csv", index=False)
    predictor, head = foreign_parts()
    return {
        "cl": cl,
        "data": toy_data(),
        "net": toy_network(),
        "x": x,
        "labels": labels,
        "concepts": concepts,
        "truth": concepts,
        "names": NAMES,
        "split": None,
        "predictor": predictor,
        "head": head,
        "weight": head.weight,
        "bias": head.bias,
        "activations": torch.cat([0.1 + 0.8 * concepts[:, :3], concepts[:, 3:]], dim=1),
    }


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.stem)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = readers_own(page)
    runnable = [b for b in blocks(page, "python") if not any(word in b for word in NOT_RUN)]
    if not runnable:
        pytest.skip("its examples need a server")
    Path("out").mkdir()
    Path("out/report.html").write_text("as the demo leaves it")
    for block in runnable:
        exec(compile(block, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere_and_commands_parse(page):
    text = page.read_text("utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
    for block in blocks(page, "sh", "console", "bash"):
        for line in re.findall(r"^conceptlever (.*)", block.replace("\\\n", ""), re.M):
            words = shlex.split(line.split(" > ")[0], comments=True)
            app.parse_args(words, exit_on_error=False, print_error=False)


def test_the_reference_names_everything_public():
    text = (ROOT / "docs/reference.md").read_text("utf-8")
    commands = [name for name in app if not name.startswith("-")]
    assert [name for name in (*cl.__all__, *commands) if f"`{name}" not in text] == []
