"""Who may use the server."""

import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nearkin.server.problems import explain
from nearkin.server.settings import ServerSettings, is_loopback
from nearkin.server.tokens import Token

_LOCAL_USER = Token("local", "admin")
_MARKS_OF_A_PROXY = ("forwarded", "via", "x-forwarded-", "x-real-ip")  # how headers' names begin
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; "
    "frame-ancestors 'none'; form-action 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # a removed identity must not live on in a browser
}


def token_in(headers: Headers, settings: ServerSettings) -> Token:
    """On a server without tokens, `Guard` has let only this machine's user through."""
    if not settings.tokens:
        return _LOCAL_USER
    scheme, _, given = headers.get("authorization", "").partition(" ")
    secret = given.strip().encode()
    found = [t for t in settings.tokens if secrets.compare_digest(secret, t.secret.encode())]
    if scheme.lower() != "bearer" or not found:
        detail = "Send the header Authorization: Bearer TOKEN."
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
    return found[0]


class Guard:
    """Keeps a server without tokens to this machine's user, and tells browsers to be strict.

    With tokens it does not matter where a request comes from: no other site can learn one.
    """

    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        self._app = app
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._app
        if not self._settings.tokens and (
            doubt := self._doubt(scope["path"], Headers(scope=scope))
        ):
            app = explain(HTTPException(403, doubt))
        await app(scope, receive, send_with_headers)

    def _doubt(self, path: str, headers: Headers) -> str | None:
        """Why the request may not be that user's own."""
        host, origin = headers.get("host", ""), headers.get("origin")
        # A foreign site can point its own name at this machine, and is then of the same origin.
        if not is_loopback(_name_in(host)):
            return "Without a token, use the address 127.0.0.1 or localhost."
        if any(name.startswith(_MARKS_OF_A_PROXY) for name in headers):
            return "This request came through a proxy, so the server must be started with a token."
        if site := headers.get("sec-fetch-site"):
            is_foreign = site not in ("same-origin", "none")
        else:
            is_foreign = origin is not None and origin.partition("://")[2] != host
        if is_foreign and path != "/" and origin not in self._settings.allowed_origins:
            return "Pages of other sites may not use this server, unless --allow-origin names them."
        return None


def _name_in(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
