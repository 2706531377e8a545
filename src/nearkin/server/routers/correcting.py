"""Mending mistakes: moving images, the bin, the history and undo."""

from typing import Any

from pydantic import BaseModel, Field

from nearkin.galleries.backend import View
from nearkin.galleries.browsing import binned_identities
from nearkin.galleries.history import last_lines, last_standing
from nearkin.records import as_dict
from nearkin.server import schemas
from nearkin.server.routers.browsing import Count
from nearkin.server.routing import ThisCall, needs, new_router

router = new_router()


class Images(BaseModel):
    ids: list[int] = Field(min_length=1)


class LabelledImages(Images):
    label: str


class BinnedIdentity(BaseModel):
    label: str
    ids: list[int]


class Bin(schemas.Reply):
    identities: list[BinnedIdentity]


class HistoryLine(schemas.Reply):
    change: int
    time: str
    kind: str
    by: str = Field(description="The name of the token that made it.")
    description: str
    is_undone: bool


class History(schemas.Reply):
    changes: list[HistoryLine] = Field(description="The newest first.")
    next_to_undo: int | None


@router.patch("/items", response_model=schemas.Changed)
@needs("admin")
async def move_items(call: ThisCall, images: LabelledImages) -> Any:
    """Give some images another label, new or not."""
    return {"images": await call.change(lambda gallery: gallery.move(images.ids, images.label))}


@router.get("/bin", response_model=Bin)
@needs("admin")
async def list_bin(call: ThisCall) -> Any:
    """The images in the bin, by their labels."""
    return {"identities": [each._asdict() for each in await call.look(binned_identities)]}


@router.post("/bin", response_model=schemas.Changed)
@needs("admin")
async def put_in_bin(call: ThisCall, images: Images) -> Any:
    """Put images in the bin, where they name nothing."""
    return {"images": await call.change(lambda gallery: gallery.bin(ids=images.ids))}


@router.post("/bin/restore", response_model=schemas.Changed)
@needs("admin")
async def restore_from_bin(call: ThisCall, images: Images) -> Any:
    """Enrol images from the bin again, with the ids that they had."""
    return {"images": await call.change(lambda gallery: gallery.restore(images.ids))}


@router.post("/bin/erase", response_model=schemas.Changed)
@needs("admin")
async def erase_from_bin(call: ThisCall, images: Images) -> Any:
    """Erase images that are in the bin, for good."""
    return {"images": await call.change(lambda gallery: gallery.empty_bin(images.ids))}


@router.get("/history", response_model=History)
@needs("admin")
async def list_history(call: ThisCall, limit: Count = 20) -> Any:
    """The last changes."""

    def read(view: View) -> dict[str, Any]:
        last, lines = last_standing(view), last_lines(view, limit)
        return {"changes": list(map(as_dict, lines)), "next_to_undo": last and last.event.change}

    return await call.look(read)


@router.post("/undo", response_model=HistoryLine)
@needs("admin")
async def undo(call: ThisCall) -> Any:
    """Take back the last change that still stands. One that erased images is passed over."""
    return await call.change(lambda gallery: gallery.undo())
