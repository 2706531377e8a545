"""What is refused before a request's body is read."""

import asyncio
import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nearkin.server.settings import ServerSettings, is_loopback

OPEN_PATHS = ("/", "/page.js", "/page.css", "/health", "/openapi.json")  # they need no token

_UPLOAD_SECONDS = 120  # or stalled uploads would keep their places for ever
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; "
    "frame-ancestors 'none'; form-action 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # a removed identity must not live on in a browser
}


class Guard:
    """Checks who asks, and bounds the number and the size of the uploads in hand."""

    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        self._app = app
        self._settings = settings
        self._most_bytes = settings.max_upload_mb * 1e6
        self._in_hand = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        is_work = scope["method"] not in ("GET", "HEAD")
        try:
            self._check_sender(scope["path"], Headers(scope=scope))
            if is_work:
                self._check_room(Headers(scope=scope))
        except HTTPException as refusal:
            response = JSONResponse(
                {"detail": refusal.detail}, refusal.status_code, refusal.headers
            )
            await response(scope, receive, send_with_headers)
            return
        self._in_hand += is_work
        try:
            await self._app(scope, self._bounded(receive), send_with_headers)
        finally:
            self._in_hand -= is_work

    def _check_sender(self, path: str, headers: Headers) -> None:
        host, token = headers.get("host", ""), self._settings.token
        # A foreign site can point its own name at this machine, and is then of the same origin.
        if token is None and not is_loopback(_name_in(host)):
            raise HTTPException(403, "Without a token, use the address 127.0.0.1 or localhost.")
        origin = headers.get("origin")
        is_foreign = origin is not None and origin.partition("://")[2] != host
        site = headers.get("sec-fetch-site")  # also right behind a proxy that changes the host
        if path != "/" and (site not in ("same-origin", "none") if site else is_foreign):
            raise HTTPException(403, "Pages of other sites may not use this server.")
        if token is not None and path not in OPEN_PATHS:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(
                given.encode(), token.encode()
            ):
                detail = "Send the header Authorization: Bearer TOKEN."
                raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})

    def _check_room(self, headers: Headers) -> None:
        self._check_size(int(headers.get("content-length", 0)))
        if self._in_hand >= self._settings.max_waiting:
            raise HTTPException(503, "The server is busy. Try again.", {"Retry-After": "1"})

    def _check_size(self, size: int) -> None:
        if size > self._most_bytes:
            limit = self._settings.max_upload_mb
            raise HTTPException(413, f"The request is over the limit of {limit:g} MB.")

    def _bounded(self, receive: Receive) -> Receive:
        """A request need not state its length."""
        size = 0
        deadline = asyncio.get_running_loop().time() + _UPLOAD_SECONDS

        async def bounded() -> Message:
            nonlocal size
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError as error:
                raise HTTPException(408, f"The upload took over {_UPLOAD_SECONDS} s.") from error
            size += len(message.get("body", b""))
            self._check_size(size)
            return message

        return bounded


def _name_in(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
