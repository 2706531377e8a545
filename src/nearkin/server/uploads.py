"""The photos of a form. Only their headers are decoded here."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, NamedTuple

from fastapi import File, Form, HTTPException, Query, UploadFile

from nearkin.data.boxes import Box, parse_box
from nearkin.data.images.decoding import Unreadable, is_animation, open_animation, open_image
from nearkin.data.images.sources import StoredImage
from nearkin.errors import InputError, require
from nearkin.galleries.originals import in_memory
from nearkin.server.settings import ServerSettings

BoxText = Annotated[str, Form(description="x,y,width,height, in pixels of the upright photo.")]
Boxes = Annotated[tuple[str, ...], Form(description="One for each photo. It may be empty.")]
Uploads = Annotated[tuple[UploadFile, ...], File()]
Whole = Annotated[bool, Query(description="The photo is cropped already, so detect nothing.")]

MOST_PHOTOS = 100  # of one request

_LONGEST_NAME = 255


class Photo(NamedTuple):
    """It has no `pixels` if its header cannot be read. The gallery will say why."""

    image: StoredImage
    pixels: int
    is_animated: bool = False


async def read_photo(upload: UploadFile, settings: ServerSettings, box: str = "") -> Photo:
    name = (upload.filename or "upload").encode(errors="replace").decode()[:_LONGEST_NAME]
    whole = in_memory(await upload.read(), name.replace("\0", ""))
    width, height, is_animated = 0, 0, False
    with suppress(Unreadable), open_animation(whole) as image:
        width, height = image.size
        is_animated = is_animation(image)
    if width * height > settings.max_megapixels * 1e6:
        limit = f"the limit of {settings.max_megapixels:g} megapixels"
        raise HTTPException(413, f"The {width:,} × {height:,} pixels of {name} are over {limit}.")
    return Photo(whole._replace(box=_box_in(box)), width * height, is_animated)


def size_of(stored: StoredImage) -> tuple[int, int]:
    """Of the whole image. (0, 0) if its header cannot be read."""
    with suppress(Unreadable), open_image(stored._replace(box=None)) as image:
        return image.size
    return 0, 0


async def read_photos(
    uploads: Sequence[UploadFile], settings: ServerSettings, boxes: Sequence[str]
) -> list[Photo]:
    require(uploads, "Send photos as a form's `image` parts, or `vectors` as JSON.")
    if len(uploads) > MOST_PHOTOS:
        raise HTTPException(413, f"{len(uploads)} photos are over the limit of {MOST_PHOTOS}.")
    require(
        len(boxes) in (0, len(uploads)),
        f"The form has {len(boxes)} of `box` for {len(uploads)} of `image`. Give one for each, in "
        "their order. An empty one stands for no box.",
    )
    paired = zip(uploads, boxes or [""] * len(uploads), strict=True)
    return [await read_photo(upload, settings, box) for upload, box in paired]


def _box_in(text: str) -> Box | None:
    try:
        return parse_box(text)
    except ValueError as error:
        raise InputError(f"A box is four numbers, as x,y,width,height; got {text:.100}.") from error
