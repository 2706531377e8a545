"""Looking at what is enrolled."""

import math
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import HTTPException, Query, Response, UploadFile
from pydantic import Field

from nearkin.data.images.decoding import open_image
from nearkin.data.images.viewing import as_viewed
from nearkin.galleries import finding
from nearkin.galleries.backend import Integers, View
from nearkin.galleries.browsing import Directory, as_jpeg, best_picture
from nearkin.galleries.describing import items_of
from nearkin.server import schemas
from nearkin.server.routing import ThisCall, needs, new_router
from nearkin.server.service import Call
from nearkin.server.uploads import Photo, read_photo, size_of

Count = Annotated[int, Query(ge=1, le=100)]
Offset = Annotated[int, Query(ge=0)]

JPEG: dict[str, Any] = {"response_class": Response, "responses": schemas.file("image/jpeg")}

router = new_router()
_directory = Directory()


class WholeIdentity(schemas.Reply):
    label: str
    ids: list[int] = Field(description="Of all its images, in the order of adding.")
    record: dict[str, object] | None


@router.get("/labels", response_model=schemas.Identities)
@needs("ask")
async def list_labels(
    call: ThisCall,
    containing: str = "",
    like: str | None = None,
    offset: Offset = 0,
    limit: Count = 100,
) -> Any:
    """The identities, in sorted order.

    `containing` is a part of the label, and `like` all of it. Case, accents and spacing do not
    count in either.
    """
    found = await call.look(lambda view: _directory.find(view, containing, like))
    return {"total": len(found), "labels": [each._asdict() for each in found[offset:][:limit]]}


@router.get("/identity", response_model=WholeIdentity)
@needs("ask")
async def get_identity(call: ThisCall, label: str) -> Any:
    """The ids of an identity's images, and its record."""

    def read(view: View) -> dict[str, Any]:
        enrolled = finding.enrolled_label(view, label)
        ids = finding.ids_of_labels(view, [enrolled])
        (record,) = view.records(view.identities(ids[:1]))
        return {"label": enrolled, "ids": ids.tolist(), "record": record}

    return await call.look(read)


@router.get("/items", response_model=list[schemas.Item])
@needs("ask")
async def list_items(call: ThisCall, label: str, offset: Offset = 0, limit: Count = 100) -> Any:
    """One identity's images."""
    return await call.look(
        lambda view: items_of(view, finding.ids_of_labels(view, [label])[offset:][:limit])
    )


@router.get("/items/{id}", response_model=schemas.Item)
@needs("ask")
async def get_item(call: ThisCall, id: int) -> Any:
    """One enrolled image."""
    return await call.read(lambda gallery: gallery.items(ids=[id])[0])


@router.get("/items/{id}/thumbnail", **JPEG)
@needs("ask")
async def get_thumbnail(call: ThisCall, id: int) -> Response:
    """A small JPEG. An image in the bin has one for the role admin."""
    or_binned = call.role == "admin"
    return await thumbnail(call, lambda view: finding.enrolled_ids(view, [id], or_binned))


@router.get("/items/{id}/image", **JPEG)
@needs("ask")
async def get_image(call: ThisCall, id: int) -> Response:
    """A JPEG of up to 1,600 pixels a side, or the thumbnail if the image's file has gone."""
    return await enlarged(call, lambda view: finding.enrolled_ids(view, [id]))


@router.post("/preview", **JPEG)
@needs("ask")
async def preview(call: ThisCall, image: UploadFile) -> Response:
    """A JPEG of a photo that a browser cannot show. Nothing is kept.

    The header `Original-Size` has its upright width and height, as in 640x480.
    """
    photo = await read_photo(image, call.settings)

    def convert(_: object) -> Response:
        with open_image(photo.image) as opened:
            width, height = as_viewed(opened).size
        size = {"Original-Size": f"{width}x{height}"}
        return Response(as_jpeg(photo.image), headers=size, media_type="image/jpeg")

    return await call.read(convert, [photo])


async def thumbnail(call: Call, find: Callable[[View], Integers]) -> Response:
    (content,) = await call.look(lambda view: view.attachments("thumbnail", find(view)))
    if content is None:
        raise HTTPException(404, "This item was enrolled as a vector, and has no thumbnail.")
    return Response(content, media_type="image/jpeg")


async def enlarged(call: Call, find: Callable[[View], Integers]) -> Response:
    image = await call.look(lambda view: best_picture(view, find(view)))
    content = await call.read(lambda _: as_jpeg(image), [Photo(image, math.prod(size_of(image)))])
    return Response(content, media_type="image/jpeg")
