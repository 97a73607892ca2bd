"""Puts the API, the static files and the guard together, and listens."""

import contextlib
import socket
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from conceptlever.app.access import AccessRules, Guard
from conceptlever.app.cases.cases import NoSuchCaseError
from conceptlever.app.routes import router
from conceptlever.app.store import StoreError
from conceptlever.app.workspace import Workspace
from conceptlever.core.errors import LeverError

STATIC = Path(__file__).parent / "static"
# Stated here, since the system's own table can be wrong, and browsers then refuse a module.
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
STATUSES: dict[type, int] = {NoSuchCaseError: 404, StoreError: 503}


def make_app(desk: Workspace, door: AccessRules) -> FastAPI:
    # FastAPI's pages for browsing the API would load their scripts from another site.
    app = FastAPI(
        title="conceptlever", version=version("conceptlever"), docs_url=None, redoc_url=None
    )
    app.state.desk, app.state.is_stopping = desk, lambda: False
    app.include_router(router)
    app.add_middleware(Guard, door=door)
    app.add_exception_handler(LeverError, _explain)
    app.add_exception_handler(RequestValidationError, _explain)
    files = {path.name: path for path in STATIC.iterdir() if path.suffix in MEDIA_TYPES}

    @app.get("/", include_in_schema=False)
    @app.get("/{name}", include_in_schema=False)
    def static(name: str = "index.html") -> Response:
        if name not in files:
            return JSONResponse({"detail": "Not Found"}, 404)
        return Response(files[name].read_bytes(), media_type=MEDIA_TYPES[files[name].suffix])

    return app


async def _explain(request: Request, error: Exception) -> Response:
    detail = str(error)
    status = STATUSES.get(type(error), 422)
    if isinstance(error, RequestValidationError):
        # The default reply quotes the input, which may be a whole image.
        first = error.errors()[0]
        detail = f"{'.'.join(map(str, first['loc']))}: {first['msg']}."
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status)


def listen(host: str, port: int) -> socket.socket:
    """Take the port. A browser that comes before `run` waits its turn."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise LeverError(
            f"Cannot listen on {host}, port {port}: {getattr(error, 'strerror', error)}. "
            "Choose another --port or --host."
        ) from error
    # Without this, each reply on an open connection waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def link(listener: socket.socket, door: AccessRules) -> str:
    address, port = listener.getsockname()[:2]
    host = (*door.names, "localhost" if address in ("0.0.0.0", "::") else door.host)[0]
    host = f"[{host}]" if ":" in host else host
    return f"http://{host}:{port}/" + (f"?token={door.token}" if door.token else "")


def run(app: FastAPI, listener: socket.socket) -> None:
    """Serve until interrupted."""
    config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=5)
    server = uvicorn.Server(config)
    app.state.is_stopping = lambda: server.should_exit
    with contextlib.suppress(KeyboardInterrupt):
        server.run([listener])
