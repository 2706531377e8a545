"""Each identity's record."""

from typing import Annotated, Any

from fastapi import Body

from nearkin.galleries.gallery import Gallery
from nearkin.galleries.identity_records import hidden_from_filters
from nearkin.server import schemas
from nearkin.server.routing import ThisCall, needs, new_router
from nearkin.server.service import Call

Fields = Annotated[
    dict[str, Any], Body(description="Each value is text, a number, a boolean or a list of those.")
]

router = new_router()


@router.get("/records", response_model=schemas.Description)
@needs("ask")
async def get_record(call: ThisCall, label: str) -> Any:
    """An identity's record."""
    return await call.read(lambda gallery: _description(gallery, label))


@router.put("/records", response_model=schemas.Description)
@needs("admin")
async def replace_record(call: ThisCall, label: str, fields: Fields) -> Any:
    """Replace an identity's record. An empty object drops it."""
    return await _describe(call, label, fields, replace=True)


@router.patch("/records", response_model=schemas.Description)
@needs("admin")
async def update_record(call: ThisCall, label: str, fields: Fields) -> Any:
    """Set some fields of an identity's record. Null drops a field."""
    return await _describe(call, label, fields, replace=False)


async def _describe(call: Call, label: str, fields: dict[str, Any], replace: bool) -> Any:
    def describe(gallery: Gallery) -> dict[str, Any]:
        gallery.describe({label: fields}, replace=replace)
        return _description(gallery, label)

    call.warnings += filter(None, [hidden_from_filters(fields)])
    return await call.change(describe)


def _description(gallery: Gallery, label: str) -> dict[str, Any]:
    return {"label": label, "record": next(iter(gallery.records([label]).values()), None)}
