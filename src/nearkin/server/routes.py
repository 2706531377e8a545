"""The HTTP routes. Images only ever come as uploads, so no request can name a file to read."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.resources import files
from typing import Annotated, Any, TypeVar

from fastapi import FastAPI, Form, HTTPException, Query, Request, Response, UploadFile
from fastapi.responses import JSONResponse

from nearkin.data.images.decoding import open_image
from nearkin.data.images.resizing import load_thumbnail
from nearkin.data.images.sources import StoredImage
from nearkin.errors import InputError, NearkinError, require
from nearkin.galleries.backend import Damaged, NotEnrolled
from nearkin.galleries.gallery import Gallery
from nearkin.galleries.originals import in_memory
from nearkin.server import schemas
from nearkin.server.batching import Batcher
from nearkin.server.guard import Guard
from nearkin.server.settings import ServerSettings
from nearkin.settings.values import parse_conditions
from nearkin.version import __version__

Result = TypeVar("Result")
Count = Annotated[int, Query(ge=1, le=100)]
Offset = Annotated[int, Query(ge=0)]

_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_LONGEST_NAME = 255


def build_app(gallery: Gallery, settings: ServerSettings) -> FastAPI:
    # FastAPI's own documentation pages load scripts from other sites.
    app = FastAPI(title="nearkin", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, settings=settings)
    app.add_exception_handler(NearkinError, _explain)
    for path, (name, kind) in _PAGE.items():
        app.add_route(path, _page_file(name, kind), ["GET"], include_in_schema=False)
    _add_answering(app, gallery, settings)
    _add_browsing(app, gallery)
    _add_changing(app, gallery, settings)
    return app


def _page_file(name: str, media_type: str) -> Callable[[Request], Response]:
    content = files("nearkin.server").joinpath("page", name).read_bytes()
    return lambda _: Response(content, media_type=media_type)


def _add_answering(app: FastAPI, gallery: Gallery, settings: ServerSettings) -> None:
    def identify_all(asked: tuple[int, tuple[str, ...]], photos: list[StoredImage]) -> list[Any]:
        k, where = asked
        return gallery.identify(
            photos,
            k=k,
            where=parse_conditions(where),
            match_details=settings.match_details,
            skip_unreadable=True,
        )

    batcher = Batcher(identify_all)

    @app.post("/identify", response_model=schemas.Identification, response_model_exclude_unset=True)
    async def identify(
        image: UploadFile, k: Count = 5, where: Annotated[tuple[str, ...], Query()] = ()
    ) -> Any:
        """Name a photo. Each `where` is COLUMN=VALUE."""
        result = await batcher.submit((k, where), await _uploaded(image, settings))
        if "error" in result:
            raise InputError(f"Cannot read the image: {result['error']}.")
        return result

    @app.get("/health")
    def health() -> dict[str, str]:
        """Whether the gallery can be read. It needs no token, so it tells nothing more."""
        len(gallery)
        return {"status": "ok"}

    @app.get("/info")
    def info() -> dict[str, Any]:
        """What `nearkin gallery info` says, and this server's limits."""
        limits = ("match_details", "max_upload_mb", "max_megapixels")
        return gallery.info() | {name: getattr(settings, name) for name in limits}


def _add_browsing(app: FastAPI, gallery: Gallery) -> None:
    @app.get("/labels", response_model=schemas.Identities)
    def labels(containing: str = "", offset: Offset = 0, limit: Count = 100) -> Any:
        """The identities, in sorted order."""
        wanted = containing.casefold()
        found = [each for each in gallery.labels().items() if wanted in each[0].casefold()]
        page = [{"label": label, "images": count} for label, count in found[offset:][:limit]]
        return {"total": len(found), "labels": page}

    @app.get("/items", response_model=list[schemas.Item])
    def items(label: str, offset: Offset = 0, limit: Count = 100) -> Any:
        """One identity's images."""
        return gallery.items(label)[offset:][:limit]

    @app.get("/items/{id}/thumbnail", response_class=Response)
    def thumbnail(id: int) -> Response:
        """A small JPEG."""
        if (content := gallery.thumbnail(id)) is None:
            raise HTTPException(404, "This item was enrolled as a vector, and has no thumbnail.")
        return Response(content, media_type="image/jpeg")


def _add_changing(app: FastAPI, gallery: Gallery, settings: ServerSettings) -> None:
    writer = ThreadPoolExecutor(1, "writer")  # changes that wait must not take the readers' threads

    async def change(work: Callable[[], Result]) -> Result:
        return await asyncio.wrap_future(writer.submit(work))

    def enrol(photo: StoredImage, label: str) -> dict[str, Any]:
        load_thumbnail(photo, 1)  # to refuse a damaged one in its own words
        done = gallery.add([photo], label)
        require(not done["skipped_images"], "The photo is blank, so it was not enrolled.")
        (number,) = done["ids"] or done["repeated_ids"]
        (item,) = gallery.items(ids=[number])
        return {"id": number, "label": item["label"], "added": bool(done["added"])}

    @app.post("/items", response_model=schemas.Enrolled)
    async def add(image: UploadFile, label: Annotated[str, Form()]) -> Any:
        """Enrol a photo under a new label, or one that exists."""
        return await change(partial(enrol, await _uploaded(image, settings), label))

    @app.delete("/items/{id}", response_model=schemas.Changed)
    async def remove_item(id: int) -> Any:
        """Erase one image."""
        return {"images": await change(partial(gallery.remove, ids=[id]))}

    @app.delete("/labels", response_model=schemas.Changed)
    async def remove_label(label: str) -> Any:
        """Erase an identity."""
        return {"images": await change(partial(gallery.remove, [label]))}

    @app.patch("/labels", response_model=schemas.Changed)
    async def relabel(names: schemas.Renaming) -> Any:
        """Rename an identity, or merge it into another."""
        return {"images": await change(partial(gallery.relabel, names.old, names.new))}


async def _uploaded(upload: UploadFile, settings: ServerSettings) -> StoredImage:
    """Only its header is decoded here."""
    name = (upload.filename or "upload").encode(errors="replace").decode()[:_LONGEST_NAME]
    photo = in_memory(await upload.read(), name)
    with open_image(photo) as image:
        width, height = image.size
    if width * height > settings.max_megapixels * 1e6:
        limit = f"the limit of {settings.max_megapixels:g} megapixels"
        raise HTTPException(413, f"The image's {width:,} × {height:,} pixels are over {limit}.")
    return photo


def _explain(_: Request, error: Exception) -> JSONResponse:
    statuses = {NotEnrolled: 404, Damaged: 500, InputError: 400, NearkinError: 500}
    status = next(status for kind, status in statuses.items() if isinstance(error, kind))
    return JSONResponse({"detail": str(error).encode(errors="replace").decode()}, status)
