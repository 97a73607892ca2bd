"""The two file formats. Each writes a program, and returns a function that runs the file."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram

from conceptlever.core.errors import LeverError

Runner = Callable[[Tensor, Tensor], Sequence[Tensor]]
Writer = Callable[[ExportedProgram, dict[str, str], Path], Runner]

# Protocol buffers hold no more. Beyond it, ONNX keeps the weights in a second file.
MOST_ONNX_BYTES = 2**31


def writer_for(path: Path) -> Writer:
    suffix = path.suffix.lower()
    if suffix not in (".pt2", ".onnx"):
        raise LeverError(
            f"The file's name must end in .pt2, for torch.export, or in .onnx, but it is {path}."
        )
    if suffix == ".onnx" and not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise LeverError(
            "ONNX needs conceptlever's 'onnx' extra: in its folder, run pip install \".[onnx]\"."
        )
    return _write_pt2 if suffix == ".pt2" else _write_onnx


def _write_pt2(program: ExportedProgram, texts: dict[str, str], path: Path) -> Runner:
    with path.open("w+b") as file:
        torch.export.save(program, file, extra_files=texts)
        file.seek(0)
        return torch.export.load(file).module()


def _write_onnx(program: ExportedProgram, texts: dict[str, str], path: Path) -> Runner:
    import onnxruntime

    if sum(weight.nbytes for weight in program.state_dict.values()) >= MOST_ONNX_BYTES:
        raise LeverError("One ONNX file holds at most 2 GB of weights. Export to .pt2 instead.")
    converted = torch.onnx.export(
        program,
        (),
        output_names=["logits", "concepts"],
        custom_translation_table={torch.ops.aten.index_add.default: _index_add},
        dynamo=True,
        verbose=False,
    )
    assert converted is not None
    _name_axes(converted.model.graph)
    converted.model.metadata_props.update(texts)
    converted.save(path, external_data=False)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def run(x: Tensor, edits: Tensor) -> list[Tensor]:
        outputs = session.run(None, {"x": x.cpu().numpy(), "edits": edits.cpu().numpy()})
        return [torch.from_numpy(output) for output in outputs]

    return run


def _index_add(base: Any, dim: int, index: Any, source: Any, alpha: float = 1.0) -> Any:
    """`index_add` as ScatterElements.

    By default it becomes ScatterND. In ONNX Runtime, that operator's threads overwrite each other's
    sums where an index repeats, which shows only on large batches.
    """
    from onnxscript import opset18 as op

    along = [-1 if axis == dim % len(source.shape) else 1 for axis in range(len(source.shape))]
    index = op.Expand(op.Reshape(index, op.Constant(value_ints=along)), op.Shape(source))
    source = source if alpha == 1 else op.Mul(source, op.CastLike(alpha, source))
    return op.ScatterElements(base, index, source, axis=dim, reduction="add")


def _name_axes(graph: Any) -> None:
    """Call the free axes "batch" and "tokens", in place of the tracer's symbols."""
    for value in (*graph.inputs, *graph.outputs):
        shape = value.shape.copy()
        shape[0] = "batch"
        if value.name == "x" and not isinstance(shape[1], int):
            shape[1] = "tokens"
        value.shape = shape
