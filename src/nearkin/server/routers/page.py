"""The page's own files."""

from importlib.resources import files
from pathlib import PurePath

from fastapi import Response

from nearkin.server.routing import needs, new_router

_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}

router = new_router()


def _serve(path: str, content: bytes, media_type: str) -> None:
    @router.api_route(path, methods=["GET", "HEAD"], include_in_schema=False)
    @needs("nothing")
    async def page_file() -> Response:
        return Response(content, media_type=media_type)


for file in files("nearkin.server").joinpath("page").iterdir():
    if media_type := _MEDIA_TYPES.get(PurePath(file.name).suffix):
        _serve(f"/{file.name.removesuffix('index.html')}", file.read_bytes(), media_type)
