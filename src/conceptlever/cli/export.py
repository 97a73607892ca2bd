"""`conceptlever export`."""

from pathlib import Path

import conceptlever as cl
from conceptlever.cli.shared.networks import Network, load_model
from conceptlever.cli.shared.options import Overwrite


def export(
    model: Path,
    out: Path,
    *,
    network: Network = None,
    overwrite: Overwrite = False,
    device: str | None = None,
) -> None:
    """Write a model with its lever as one file that runs without this package.

    Args:
        model: A model folder.
        out: The file to write: NAME.pt2 for torch.export, or NAME.onnx.
        device: Where a .pt2 program is to run, such as cuda. By default the CPU.
    """
    from conceptlever.models.io.exporting.export import IMAGE_INPUT

    loaded = load_model(model, network)
    difference = cl.export(loaded, out, overwrite=overwrite, device=device)
    print(f"Exported to {out}. Largest difference from predict on made-up inputs: {difference:.1g}")
    print("It maps (x, edits) to (logits, concepts). NaN in edits leaves a concept alone.")
    if loaded.schema.preprocessing:
        print(f"x holds {IMAGE_INPUT}.")
