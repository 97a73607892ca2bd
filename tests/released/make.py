"""Adds to this folder whatever is missing. What is here already is never made again.

PYTHONPATH=tests python tests/released/make.py
"""

from contextlib import closing
from pathlib import Path

import torch
from conftest import MAKERS
from safetensors.torch import save_file
from surface import surface
from toys import blank_network, toy_data

import conceptlever as cl
from conceptlever.app.store import Key, Store

HERE = Path(__file__).parent
SAVED = ("sequential", "attached", "tuned", "finetune-a", "posthoc", "cem", "wrapped-logits")
MAKERS |= {"own-backbone": lambda data: cl.train(data, backbone=blank_network()[:2], epochs=10)}

data = toy_data()
x, edits = data.inputs.take(torch.arange(8)), data.concepts[:8].clone()
edits[::2, :3] = torch.nan
for name in (*SAVED, "own-backbone"):
    if not (folder := HERE / "format-1" / name).exists():
        model = MAKERS[name](data)
        model.save(folder)
        edited = model.predict(x, edits)
        outputs = {"plain": model(x), "logits": edited.logits, "concepts": edited.concepts}
        save_file({"x": x, "edits": edits, **outputs}, folder.with_suffix(".safetensors"))
if not (path := HERE / "format-1" / "corrections.sqlite").exists():
    with closing(Store(path)) as store:
        store.record(Key("row 3", "digest"), "first", {"round": "yes", "colour": "red"})
        store.record(Key("row 3", "digest"), "second", {"large": None}, clear=["colour"])
        store.add_upload("upload", "photo.png", "image", b"pixels")

pinned = HERE / "surface.txt"
lines = pinned.read_text(encoding="utf-8").splitlines() if pinned.exists() else []
pinned.write_text("\n".join(sorted({*lines, *surface()})) + "\n", encoding="utf-8")
