"""`export`: writes a model with its lever as one file."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from pathlib import Path

from torch import Tensor

from conceptlever.core.errors import LeverError, argument
from conceptlever.data.inputs.base import is_image_shape
from conceptlever.data.inputs.preprocessing import Preprocessing
from conceptlever.models.backbones.text import PADDING
from conceptlever.models.base import LeverModel, require_lever
from conceptlever.models.io.checks.finite import check_finite_weights
from conceptlever.models.io.exporting.formats import writer_for
from conceptlever.models.io.exporting.program import traced
from conceptlever.models.io.exporting.trials import trials
from conceptlever.runtime.devices import Device, using_device
from conceptlever.runtime.files import refuse_existing, staged
from conceptlever.runtime.isolation import isolated, working_copy

# The version of the description that goes with a program.
FORMAT = 1
# Words in the errors of torch's exporters, and what they mean for the user.
CAUSES = {
    "data-dependent": "It branches on a tensor's values. Write that with torch.where.",
    "specialized": "It fixes the batch size. Write x.shape[0] in place of len(x) or a number.",
    "No ONNX function": "It uses an operation that ONNX lacks. Export to .pt2 instead.",
}

IMAGE_INPUT = "resized and cropped images in [0, 1], not normalised: the program does that itself"


def export(
    model: LeverModel, path: str | Path, *, overwrite: bool = False, device: Device = None
) -> float:
    """Write one file that runs without this package: `(x, edits) -> (logits, concepts)`.

    It takes raw inputs in batches of any size, or token ids for text. `edits` is N x K, and NaN
    leaves a concept alone. The names, the preprocessing and any tokenizer are inside the file.

    The file is first checked against `predict`, on made-up inputs and edits. The result is the
    largest difference that was found in a logit or a concept's probability.

    Args:
        model: If its edits move an activation, as after `attach`, `tune` it first.
        path: NAME.pt2 for a `torch.export` program, or NAME.onnx, which needs the extra "onnx".
        device: Where a .pt2 program is to run; by default the CPU, wherever the model is.
    """
    _require_exportable(model)
    path = Path(path)
    write = writer_for(path)
    refuse_existing(path, overwrite)
    if path.is_dir():
        raise LeverError(f"{path} is a folder. Name a file to write.")
    with using_device(device or "cpu"), isolated(), staged(path, overwrite) as new:
        ours = working_copy(model)
        first, *_ = cases = list(trials(ours))
        with _explaining_failure(path):
            run = write(traced(ours, first.x, first.edits), _attachments(ours, first.x), new)
            return max(case.difference(run) for case in cases)


def _require_exportable(model: LeverModel) -> None:
    require_lever(model)
    check_finite_weights(model, "The model is not exported")
    if model.edits_activation:
        raise LeverError(
            "This model's lever runs a solver for each edit, which cannot be exported. Run `tune` "
            "on it first, with the default method, and export the result."
        )
    if model.schema.takes_text and model.backbone.tokeniser is None:
        raise LeverError(
            "The network takes strings, but an exported program takes only tensors. Make it take "
            f"input_ids and attention_mask, and give {argument('tokenizer')} with it."
        )


def _attachments(model: LeverModel, x: Tensor) -> dict[str, str]:
    """The texts that go into the file, by name."""
    private = ("options", "split", "split_rule", "test_inputs", "reviewed_inputs", "given_columns")
    description = {
        "format": FORMAT,
        **{key: value for key, value in model.schema.to_json().items() if key not in private},
        "concept_columns": model.concept_names,
        "input_dtype": str(x.dtype).removeprefix("torch."),
    }
    if is_image_shape(model.schema.input_shape):
        description["preprocessing"] = Preprocessing.of(model.schema).to_json()
    if model.schema.preprocessing:
        description["x"] = IMAGE_INPUT
    if model.schema.white_level:
        description["white_level"] = model.schema.white_level
    texts = {}
    if tokeniser := model.backbone.tokeniser:
        description |= {"padding_id": PADDING, "most_tokens": tokeniser.most}
        texts["tokenizer.json"] = tokeniser.definition
    return {"conceptlever.json": json.dumps(description, indent=1), **texts}


@contextmanager
def _explaining_failure(path: Path) -> Iterator[None]:
    """Turns a failure into a short message. On the way, torch would print pages of its graph."""
    log = logging.getLogger("torch")
    level = log.level
    log.setLevel(logging.CRITICAL)
    try:
        with redirect_stderr(StringIO()):
            yield
    except (LeverError, OSError):
        raise
    except Exception as error:  # tracing runs the user's code, which can fail in any way
        root: BaseException = error
        while root.__cause__:
            root = root.__cause__
        said = " ".join(str(root).split())
        cause = next((f"{cause} " for word, cause in CAUSES.items() if word in said), "")
        raise LeverError(
            f"The model cannot be exported to {path.name}. {cause}"
            f"{type(root).__name__}: {said[:300]}"
        ) from error
    finally:
        log.setLevel(level)
