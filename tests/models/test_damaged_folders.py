"""A model folder that was altered gives a clear error, or the same outputs as before."""

import copy
import json
import shutil
from functools import reduce
from operator import getitem
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from toys import blank_network

import conceptlever as cl
from conceptlever.data.inputs.base import TensorInputs
from conceptlever.models.io.checks.checksums import alteration
from conceptlever.models.io.prediction_table import predictions_csv

RELEASED = Path(__file__).parents[1] / "released"
# Between them, every kind of model and every part of a description.
SAMPLES = [
    *(f"format-2/{name}" for name in ("images", "table", "softmax")),
    *(f"format-1/{name}" for name in ("cem", "finetune-a", "tuned", "wrapped-logits")),
]
X = torch.linspace(-2, 2, 16).view(2, 8)
ABSENT = object()


def opened(folder):
    network = blank_network()
    squashed = folder.name == "softmax"
    return cl.load(folder, network=nn.Sequential(network, nn.Softmax(1)) if squashed else network)


def outputs(folder):
    inputs = {
        "images": lambda: [RELEASED / "format-2/picture.png"],
        "table": lambda: pd.read_csv(RELEASED / "format-2/rows.csv"),
    }
    model = opened(folder)
    return model.predict(inputs.get(folder.name, lambda: X)()).to_frame()


def leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from leaves(value[key], (*path, key))
    else:
        yield path, value


def mutations(value):
    """Well-typed but wrong, absent, of another type, and out of range."""
    if isinstance(value, bool):
        return [not value, ABSENT, "x"]
    if isinstance(value, int | float):
        return [value + 1, ABSENT, "x", 10**12, float("nan")]
    return ["2", ABSENT, [1]] if isinstance(value, str) else [2, ABSENT, "x"]


def mutated(description, path, value):
    description = copy.deepcopy(description)
    parent = reduce(getitem, path[:-1], description)
    if value is ABSENT:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return json.dumps(description)


def resaved(sample, tmp_path):
    opened(RELEASED / sample).save(folder := tmp_path / Path(sample).name)
    return folder, json.loads((folder / "model.json").read_text())


def test_no_altered_value_crashes_or_changes_the_outputs_unnoticed(tmp_path):
    """Loads without the checksums, as from an earlier release. Only they can notice some values."""
    faults, seen = [], set()
    for sample in SAMPLES:
        folder, description = resaved(sample, tmp_path)
        expected, weights = outputs(folder), load_file(folder / "weights.safetensors")
        checksums = {"checksums": description.pop("checksums")}
        for path, value in leaves(description):
            # Each sort of leaf gets every mutation once. What the kind uses gets the first again.
            sort = (*(key for key in path if not str(key).isdecimal()), type(value))
            again = {"cut", "column", "settings"} & set(path) or path == ("schema", "classes", 0)
            for wrong in mutations(value)[: int(bool(again)) if sort in seen else None]:
                (folder / "model.json").write_text(text := mutated(description, path, wrong))
                try:
                    same = outputs(folder).equals(expected)
                    if not same and not alteration(json.loads(text) | checksums, weights, None):
                        faults.append((sample, path, wrong, "other outputs"))
                except cl.LeverError:
                    pass
                except Exception as error:
                    faults.append((sample, path, wrong, repr(error)))
            seen.add(sort)
    assert not faults, "\n".join(map(str, faults))
    assert len(seen) > 90


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("backbone", "width"), 10**10, "far larger model"),
        (("backbone", "blueprint", "input_shape", 0), 10**7, "far larger model"),
        (("settings", "size"), 10**8, "far larger model"),
        (("settings", "size"), "16", "settings.size is '16'"),
        (("backbone", "blueprint", "name"), "smell", "Unknown backbone.*its backbone changed"),
        (("checksums", "schema"), None, "checksums.schema is None"),
        (("backbone", "bgr"), "false", "backbone.bgr is 'false'"),
        (("schema", "classes", 0), "plum", "should all differ"),
        (("schema", "concepts", 0, "columns", 0), 1, "one concept's"),
        (("schema", "classes"), ["melon", "apple", "plum"], "its schema changed"),
    ],
)
def test_the_error_says_what_is_wrong(path, value, message, tmp_path):
    folder, description = resaved("format-1/cem", tmp_path)
    (folder / "model.json").write_text(mutated(description, path, value))
    with pytest.raises(cl.LeverError, match=message):
        cl.load(folder)


def test_reformatting_is_harmless_but_reordering_layers_is_not(tmp_path):
    folder, description = resaved("format-1/tuned", tmp_path)
    expected = outputs(folder)
    text = json.dumps(description | {"note": "é"}, indent="\t", sort_keys=True, ensure_ascii=False)
    assert "100.0" in text
    (folder / "model.json").write_text(text.replace("100.0", "100"), "utf-8-sig", newline="\r\n")
    assert outputs(folder).equals(expected)

    folder, description = resaved("format-1/wrapped-logits", tmp_path)
    layers = description["backbone"]["blueprint"]["config"]["parts"][1]["config"]["layers"]
    layers["1"] = layers.pop("1")
    (folder / "model.json").write_text(json.dumps(description))
    with pytest.raises(cl.LeverError, match="its backbone changed"):
        cl.load(folder)


def with_value(folder, name, value):
    weights = {k: t.clone() for k, t in load_file(folder / "weights.safetensors").items()}
    weights[name].view(-1)[0] = value
    (folder / "weights.safetensors").unlink()
    save_file(weights, folder / "weights.safetensors")


def test_an_altered_weight_is_noticed_unless_the_user_deletes_the_checksums(tmp_path):
    folder, description = resaved("format-1/cem", tmp_path)
    with_value(folder, "backbone.normalise.mean", 7.0)
    with pytest.raises(cl.LeverError, match="its weights changed"):
        cl.load(folder)
    (folder / "model.json").write_text(mutated(description, ["checksums"], ABSENT))
    assert cl.load(folder).backbone.normalise.mean[0] == 7


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("name", ["head.weight", "backbone.normalise.mean"])
def test_a_weight_that_is_not_finite_is_named_at_load_save_and_export(name, value, tmp_path):
    folder = Path(shutil.copytree(RELEASED / "format-1/cem", tmp_path / "cem"))
    model = cl.load(folder)
    with_value(folder, name, value)
    model.state_dict()[name].view(-1)[0] = value
    for use in (
        lambda: cl.load(folder),
        lambda: model.save(folder, overwrite=True),
        lambda: cl.export(model, tmp_path / "model.pt2"),
    ):
        with pytest.raises(cl.LeverError, match=f"NaN or infinity in '{name}'"):
            use()


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = blank_network()
        self.mask = nn.Parameter(torch.tensor([0, 0, -torch.inf]), requires_grad=False)
        self.register_buffer("bias", torch.tensor([-torch.inf, torch.inf, torch.nan]))

    def forward(self, x):
        return self.body(x) + self.mask.clamp(min=-50)


def test_masks_and_the_scale_of_a_constant_column_may_be_infinite(data, tmp_path):
    model = cl.attach(Masked(), "body.1", data, normalise=([0] * 8, [torch.inf] + [1] * 7))
    model.save(tmp_path / "model")
    assert torch.equal(cl.load(tmp_path / "model", network=Masked())(X), model(X))


def test_no_class_is_given_for_logits_that_overflow():
    model = cl.load(RELEASED / "format-1/cem")
    model.head.weight.data.fill_(3e38)
    with pytest.raises(cl.LeverError, match="no class for row 0"):
        model.predict(X)
    with pytest.raises(cl.LeverError, match="no class for"):
        predictions_csv(model, TensorInputs(X), torch.full((2, 6), torch.nan))
