"""Renaming and erasing."""

from typing import Any

from nearkin.server import schemas
from nearkin.server.routing import ThisCall, needs, new_router

router = new_router()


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
