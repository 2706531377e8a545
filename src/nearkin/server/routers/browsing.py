"""Looking at what is enrolled."""

from typing import Annotated, Any

from fastapi import HTTPException, Query, Response

from nearkin.server import schemas
from nearkin.server.routing import ThisCall, needs, new_router

Count = Annotated[int, Query(ge=1, le=100)]
Offset = Annotated[int, Query(ge=0)]

router = new_router()


@router.get("/labels", response_model=schemas.Identities)
@needs("ask")
async def list_labels(
    call: ThisCall, containing: str = "", offset: Offset = 0, limit: Count = 100
) -> Any:
    """The identities, in sorted order."""
    wanted = containing.casefold()
    counts = await call.read(lambda gallery: gallery.labels())
    found = [each for each in counts.items() if wanted in each[0].casefold()]
    page = [{"label": label, "images": count} for label, count in found[offset:][:limit]]
    return {"total": len(found), "labels": page}


@router.get("/items", response_model=list[schemas.Item])
@needs("ask")
async def list_items(call: ThisCall, label: str, offset: Offset = 0, limit: Count = 100) -> Any:
    """One identity's images."""
    return await call.read(lambda gallery: gallery.items(label)[offset:][:limit])


@router.get("/items/{id}/thumbnail", response_class=Response, responses=schemas.file("image/jpeg"))
@needs("ask")
async def get_thumbnail(call: ThisCall, id: int) -> Response:
    """A small JPEG."""
    if (content := await call.read(lambda gallery: gallery.thumbnail(id))) is None:
        raise HTTPException(404, "This item was enrolled as a vector, and has no thumbnail.")
    return Response(content, media_type="image/jpeg")
