"""`conceptlever serve`."""

import re
import sys
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

import conceptlever as cl
from conceptlever.cli.shared.device import with_device_flag
from conceptlever.cli.shared.networks import Network, load_models
from conceptlever.cli.shared.options import DEFAULT_DATA_OPTIONS, DataOptions, DataOrImages
from conceptlever.core.errors import LeverError

if TYPE_CHECKING:
    from conceptlever.data.inputs.base import Inputs


@with_device_flag
def serve(
    *models: Path,
    data: DataOrImages,
    cases: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    corrections: Path | None = None,
    plan: Path | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: Annotated[str | None, Parameter(env_var="CONCEPTLEVER_TOKEN")] = None,
    allow_host: list[str] | None = None,
    network: Network = None,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> None:
    """Serve a web page on which an expert corrects concepts, and sees the predictions change.

    Args:
        models: One or more model folders. All get the same corrections, and are shown side by side.
        cases: The inputs to review, if they are not the data's: a table, images, or a folder of
            them. The data's labels then give the examples, the similar cases and the checks.
        corrections: The SQLite file that keeps corrections and uploads. By default it is in the
            current folder, and named after the cases, or else the data.
        plan: A plan from `triage` for one of the models. It decides which cases are in the review
            queue, and what is asked. By default one is fitted on the data's validation rows.
        host: The address to listen on. Any address other than loopback needs --token.
        port: The port to listen on; 0 for any free one.
        token: A secret of 16 or more letters and digits, which every request must then carry.
        allow_host: A host name by which others reach this computer. May be given several times.
    """
    if missing := [name for name in ("fastapi", "rapidfuzz", "uvicorn") if find_spec(name) is None]:
        raise LeverError(
            f"The page needs {' and '.join(missing)}. Install conceptlever with its 'app' extra: "
            'in its folder, run pip install ".[app]".'
        )
    _log("Loading the models")
    from conceptlever.app import server
    from conceptlever.app.access import AccessRules
    from conceptlever.app.workspace import Workspace

    rules = AccessRules(host, token, tuple(allow_host or ()))
    with server.listen(host, port) as listener:
        loaded = load_models(models, network)
        _log("Reading the data")
        labelled, unlabelled = _load(data, cases, options, next(iter(loaded.values())))
        stem = re.sub(r"[^\w.-]+", "-", Path((cases or data)[0]).resolve().stem)
        corrections = corrections or Path(f"{stem}-corrections.sqlite")
        with closing(Workspace(loaded, labelled, corrections, plan, unlabelled)) as workspace:
            for warning in workspace.warnings:
                _log(f"warning: {warning}")
            _log(f"Corrections are saved in {corrections.resolve()}. Stop with Ctrl+C.")
            print(server.link(listener, rules), flush=True)
            server.run(server.make_app(workspace, rules), listener)


def _load(
    data: list[str], cases: list[str] | None, options: DataOptions, model: "cl.LeverModel"
) -> "tuple[cl.ConceptData | Inputs, Inputs | None]":
    """The data and the cases. Without cases, data whose labels do not fit gives only its inputs."""
    from conceptlever.data.load import load_inputs

    try:
        labelled = options.load(data, model).aligned_to(model.schema)
    except LeverError as error:
        if cases:
            raise LeverError(f"With --cases, --data must be labelled data. {error}") from error
        inputs = load_inputs(data, model.schema, **options.given)
        _log(f"Showing the inputs without labels. The labels could not be read: {error}")
        return inputs, None
    # They are read as `learn` reads them, so that it finds them by the names in the export.
    return labelled, load_inputs(cases, model.schema) if cases else None


def _log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
