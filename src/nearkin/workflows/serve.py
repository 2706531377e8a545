"""Serve a gallery over HTTP."""

import os
from importlib.util import find_spec

from nearkin.errors import needs_extra, require
from nearkin.files import PathLike
from nearkin.galleries.gallery import Gallery
from nearkin.server.settings import ServerSettings

_NEEDED = ("fastapi", "uvicorn", "python_multipart")


def serve(
    gallery: PathLike | Gallery,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    match_details: bool = False,
    max_upload_mb: float = 25,
    max_megapixels: float = 50,
    max_waiting: int = 64,
    device: str = "auto",
) -> None:
    """Answer requests until a signal stops the process.

    Args:
        host: any address but this machine's own loopback needs a token.
        port: 0 takes any free one, and logs it.
        token: what clients must send as `Authorization: Bearer TOKEN`. By default, the environment
            variable `NEARKIN_TOKEN`.
        max_upload_mb: a larger request gets status 413.
        max_megapixels: so does a larger image.
        max_waiting: with so many uploads in hand, the next gets status 503.
    """
    token = token or os.environ.get("NEARKIN_TOKEN") or None
    settings = ServerSettings(
        host, port, token, match_details, max_upload_mb, max_megapixels, max_waiting
    )
    require(all(map(find_spec, _NEEDED)), needs_extra("nearkin serve", "serve"))
    from nearkin.server.running import run_server  # needs that extra

    opened = gallery if isinstance(gallery, Gallery) else Gallery.open(gallery, device=device)
    run_server(opened, settings)
