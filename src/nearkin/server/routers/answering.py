"""Naming photos."""

from typing import Annotated, Any

from fastapi import Query, UploadFile

from nearkin.errors import InputError
from nearkin.server import schemas
from nearkin.server.routing import ThisCall, needs, new_router
from nearkin.server.service import Asked
from nearkin.server.uploads import read_photo

Count = Annotated[int, Query(ge=1, le=100)]
Conditions = Annotated[tuple[str, ...], Query()]

router = new_router()


@router.post("/identify", response_model=schemas.Identification)
@needs("ask")
async def identify(call: ThisCall, image: UploadFile, k: Count = 5, where: Conditions = ()) -> Any:
    """Name a photo. Each `where` is COLUMN=VALUE."""
    (answer,) = await call.identify(Asked(k, where), [await read_photo(image, call.settings)])
    if "error" in answer:
        raise InputError(f"Cannot read the image: {answer['error']}.")
    return answer
