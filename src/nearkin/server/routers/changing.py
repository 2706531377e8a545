"""Enrolling, renaming and erasing."""

from typing import Annotated, Any

from fastapi import Form, UploadFile

from nearkin.data.images.resizing import load_thumbnail
from nearkin.errors import require
from nearkin.galleries.gallery import Gallery
from nearkin.server import schemas
from nearkin.server.routing import ThisCall, needs, new_router
from nearkin.server.uploads import read_photo

router = new_router()


@router.post("/items", response_model=schemas.Enrolled)
@needs("enrol")
async def enrol(call: ThisCall, image: UploadFile, label: Annotated[str, Form()]) -> Any:
    """Enrol a photo under a new label, or one that exists."""
    photo = await read_photo(image, call.settings)

    def add(gallery: Gallery) -> dict[str, Any]:
        load_thumbnail(photo.image, 1)  # to refuse a damaged one in its own words
        done = gallery.add([photo.image], label)
        require(not done["skipped_images"], "The photo is blank, so it was not enrolled.")
        (number,) = done["ids"] or done["repeated_ids"]
        (item,) = gallery.items(ids=[number])
        return {"id": number, "label": item["label"], "added": bool(done["added"])}

    return await call.change(add, [photo])


@router.delete("/items/{id}", response_model=schemas.Changed)
@needs("admin")
async def remove_item(call: ThisCall, id: int) -> Any:
    """Erase one image."""
    return {"images": await call.change(lambda gallery: gallery.remove(ids=[id]))}


@router.delete("/labels", response_model=schemas.Changed)
@needs("admin")
async def remove_label(call: ThisCall, label: str) -> Any:
    """Erase an identity."""
    return {"images": await call.change(lambda gallery: gallery.remove([label]))}


@router.patch("/labels", response_model=schemas.Changed)
@needs("admin")
async def relabel(call: ThisCall, names: schemas.Renaming) -> Any:
    """Rename an identity, or merge it into another."""
    return {"images": await call.change(lambda gallery: gallery.relabel(names.old, names.new))}
