"""Decides which requests are let in, and how large they may be."""

import ipaddress
import re
import secrets
from dataclasses import dataclass

from fastapi import HTTPException, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from conceptlever.app.cases.uploads import MOST_BYTES
from conceptlever.core.errors import LeverError

# An image in base64, and a little JSON around it.
MOST_BODY_BYTES = MOST_BYTES * 4 // 3 + 10_000
TOO_LARGE = f"The upload is larger than {MOST_BYTES // 10**6} MB."
HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::(\d+))?")
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # Cases may be patients, and the computer may be shared.
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class AccessRules:
    """Who may come in.

    Attributes:
        host: The address to listen on.
        names: Further names that the `Host` header may give.
    """

    host: str = "127.0.0.1"
    token: str | None = None
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.token is None and (self.names or not _is_loopback(self.host)):
            raise LeverError(
                f"Other computers could reach the page at {(*self.names, self.host)[0]!r}, so it "
                "needs a token. Give one with --token, or in CONCEPTLEVER_TOKEN."
            )
        if self.token is not None and not re.fullmatch(r"[\w.~-]{16,}", self.token, re.ASCII):
            raise LeverError("The token must be 16 or more letters, digits or dashes.")

    def knows(self, name: str) -> bool:
        if _is_loopback(name) or name in (n.lower() for n in (self.host, *self.names)):
            return True
        # Another site can point a name of its own at this server, but not a bare address.
        return not _is_loopback(self.host) and _address(name) is not None

    def opens_to(self, token: str) -> bool:
        return self.token is None or secrets.compare_digest(token.encode(), self.token.encode())


class Guard:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp, door: AccessRules) -> None:
        self._app, self._door = app, door

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        received = 0

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MOST_BODY_BYTES:
                raise HTTPException(413, TOO_LARGE)
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        app = self._turn_away(Request(scope)) or self._app
        return await app(scope, counting, with_headers)

    def _turn_away(self, request: Request) -> Response | None:
        door, headers, path = self._door, request.headers, request.scope["path"]
        host = HOST.fullmatch(headers.get("host", "").lower())
        if host is None or not door.knows(host[1] or host[2]):
            return _refusal(403, "The page is not served under this name. See --allow-host.")
        origins = (None, f"http://{host[0]}", f"https://{host[0]}")
        # An image on another site comes with no Origin. A link to the page itself is welcome.
        embedded = path != "/" and headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if headers.get("origin") not in origins or embedded:
            return _refusal(403, "Requests from other sites are refused.")
        # Browsers share cookies between the ports of a host.
        cookie = f"conceptlever-{host[3] or ''}"
        if door.token and path == "/" and door.opens_to(request.query_params.get("token", "")):
            response = RedirectResponse("./", 303)
            response.set_cookie(cookie, door.token, httponly=True, samesite="lax")
            return response
        bearer = headers.get("authorization", "").removeprefix("Bearer ")
        if not (door.opens_to(bearer) or door.opens_to(request.cookies.get(cookie, ""))):
            return _refusal(401, "This needs a token. Open the link that the server printed.")
        length = headers.get("content-length", "")
        if length.isdecimal() and int(length) > MOST_BODY_BYTES:
            return _refusal(413, TOO_LARGE)
        return None


def _refusal(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    address = _address(name)
    return address.is_loopback if address else name.lower() == "localhost"
