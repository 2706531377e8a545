"""The review queue."""

from typing import Annotated, Any, Literal

from fastapi import Query, Response
from pydantic import BaseModel, Field

from nearkin.galleries.reviewing.review import waiting_ids
from nearkin.server import schemas
from nearkin.server.routers.browsing import JPEG, Count, Offset, enlarged, thumbnail
from nearkin.server.routers.correcting import Images, LabelledImages
from nearkin.server.routing import ThisCall, needs, new_router

router = new_router()


class Sample(BaseModel):
    """An identity."""

    label: str
    images: int
    ids: list[int] = Field(description="Of its images that look most like what is in doubt.")
    score: float | None = schemas.left_out("Of a candidate.")


class Case(BaseModel):
    kind: Literal["photos", "suspect", "split"]
    key: str
    ids: list[int] = Field(description="A group of waiting photos, or the suspected image.")
    identities: list[Sample] = Field(
        description="A suspect's own identity and a likelier one, or the two that seem to be one."
    )


class Cases(schemas.Reply):
    total: int
    photos: int = Field(description="How many wait, in all cases.")
    is_keeping: bool = Field(description="Whether this server keeps photos for review.")
    cases: list[Case]


class Suggestion(schemas.Reply):
    label: str | None = Field(description="Null if the gallery would not name the photos.")
    confidence: float | None
    candidates: list[Sample]


class CaseKey(BaseModel):
    key: str


@router.get("/review", response_model=Cases)
@needs("enrol")
async def list_cases(call: ThisCall, offset: Offset = 0, limit: Count = 20) -> Any:
    """What there is to review, the most useful first."""
    cases = await call.read(lambda gallery: gallery.review.cases(limit, offset))
    return cases | {"is_keeping": call.settings.keep_for_review}


@router.get("/review/candidates", response_model=Suggestion)
@needs("enrol")
async def get_candidates(call: ThisCall, id: Annotated[list[int], Query()]) -> Any:
    """Who some waiting photos show, taken together."""
    return await call.read(lambda gallery: gallery.review.candidates(id))


@router.get("/review/{id}/thumbnail", **JPEG)
@needs("enrol")
async def get_waiting_thumbnail(call: ThisCall, id: int) -> Response:
    """A small JPEG of a waiting photo."""
    return await thumbnail(call, lambda view: waiting_ids(view, [id]))


@router.get("/review/{id}/image", **JPEG)
@needs("enrol")
async def get_waiting_image(call: ThisCall, id: int) -> Response:
    """A JPEG of it, of up to 1,600 pixels a side."""
    return await enlarged(call, lambda view: waiting_ids(view, [id]))


@router.post("/review/enrol", response_model=schemas.Changed)
@needs("enrol")
async def enrol_waiting(call: ThisCall, photos: LabelledImages) -> Any:
    """Enrol waiting photos under a new label, or one that exists."""
    count = await call.change(lambda gallery: gallery.review.enrol(photos.ids, photos.label))
    return {"images": count}


@router.post("/review/discard", response_model=schemas.Changed)
@needs("enrol")
async def discard_waiting(call: ThisCall, photos: Images) -> Any:
    """Take waiting photos out of the queue. They are erased ten minutes later."""
    return {"images": await call.change(lambda gallery: gallery.review.discard(photos.ids))}


@router.post("/review/restore", response_model=schemas.Changed)
@needs("enrol")
async def restore_waiting(call: ThisCall, photos: Images) -> Any:
    """Bring back photos that were discarded."""
    return {"images": await call.change(lambda gallery: gallery.review.restore(photos.ids))}


@router.post("/review/dismiss", response_model=schemas.Status)
@needs("enrol")
async def dismiss_case(call: ThisCall, case: CaseKey) -> Any:
    """Say that the labels of a suspect or a split are right."""
    await call.change(lambda gallery: gallery.review.dismiss(case.key))
    return {"status": "ok"}


@router.post("/review/reopen", response_model=schemas.Status)
@needs("enrol")
async def reopen_case(call: ThisCall, case: CaseKey) -> Any:
    """Take back that a case was dismissed."""
    await call.change(lambda gallery: gallery.review.reopen(case.key))
    return {"status": "ok"}
