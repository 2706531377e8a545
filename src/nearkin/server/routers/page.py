"""The page's own files."""

from importlib.resources import files

from fastapi import Response

from nearkin.server.routing import needs, new_router

_FILES = {
    "/": ("index.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}

router = new_router()


def _serve(path: str, name: str, media_type: str) -> None:
    content = files("nearkin.server").joinpath("page", name).read_bytes()

    @router.api_route(path, methods=["GET", "HEAD"], include_in_schema=False)
    @needs("nothing")
    async def page_file() -> Response:
        return Response(content, media_type=media_type)


for path, (name, media_type) in _FILES.items():
    _serve(path, name, media_type)
