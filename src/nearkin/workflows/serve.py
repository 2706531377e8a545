"""Serve a gallery over HTTP."""

import os
from collections.abc import Iterable
from contextlib import nullcontext
from importlib.util import find_spec

from nearkin.errors import needs_extra, require
from nearkin.files import PathLike
from nearkin.galleries.gallery import Gallery
from nearkin.galleries.inputs import as_list
from nearkin.server.settings import LogFormat, ServerSettings, as_browsers_send
from nearkin.server.tokens import Token, admin_token, read_tokens

_NEEDED = ("fastapi", "httptools", "prometheus_client", "python_multipart", "uvicorn")


def serve(
    gallery: PathLike | Gallery,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    tokens: PathLike | None = None,
    allow_origin: Iterable[str] | str = (),
    match_details: bool = False,
    max_upload_mb: float = 25,
    max_megapixels: float = 50,
    max_waiting: int = 64,
    keep_for_review: bool = False,
    review_mb: float = 1000,
    review_days: float = 30,
    log_format: LogFormat = "text",
    device: str = "auto",
) -> None:
    """Answer requests until a signal stops the process.

    Args:
        host: any address but this machine's own loopback needs a token.
        port: 0 takes any free one, and logs it.
        token: what clients must send as `Authorization: Bearer TOKEN`. By default, the environment
            variable `NEARKIN_TOKEN`. Its role is admin.
        tokens: a table with the columns name, role and token. A role is ask, enrol or admin.
        allow_origin: other sites whose pages may use the server, as in "https://shop.example".
        max_upload_mb: a larger request gets status 413.
        max_megapixels: so does a larger image.
        max_waiting: with so many uploads in hand, the next gets status 503.
        keep_for_review: store unknown and doubtful photos in the gallery's review queue.
        review_mb: beyond this size, the oldest of those are erased.
        review_days: so is any that has waited this long.
        log_format: "json" writes each message as a line of JSON, and a line for each request.
    """
    secret = token or os.environ.get("NEARKIN_TOKEN")
    settings = ServerSettings(
        host=host,
        port=port,
        tokens=_all_tokens(secret, tokens),
        allowed_origins=tuple(map(as_browsers_send, as_list(allow_origin))),
        match_details=match_details,
        max_upload_mb=max_upload_mb,
        max_megapixels=max_megapixels,
        max_waiting=max_waiting,
        keep_for_review=keep_for_review,
        review_mb=review_mb,
        review_days=review_days,
        log_format=log_format,
    )
    require(all(map(find_spec, _NEEDED)), needs_extra("nearkin serve", "serve"))
    from nearkin.server import logs, running  # they need that extra

    with logs.as_json() if log_format == "json" else nullcontext():
        opened = gallery if isinstance(gallery, Gallery) else Gallery.open(gallery, device=device)
        running.run_server(opened, settings)


def _all_tokens(secret: str | None, file: PathLike | None) -> tuple[Token, ...]:
    named = [] if file is None else read_tokens(file)
    if not secret:
        return tuple(named)
    require(
        all(each.secret != secret for each in named),
        f"--token or NEARKIN_TOKEN gives the role admin to a token that {file} also has. Unset it.",
    )
    return (*named, admin_token(secret))
