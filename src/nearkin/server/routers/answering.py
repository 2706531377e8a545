"""Naming photos, the things in them, and vectors."""

from typing import Annotated, Any

from fastapi import HTTPException, Query, Request, UploadFile

from nearkin.data.readers.videos import is_moving
from nearkin.errors import InputError, require
from nearkin.galleries.gallery import Gallery
from nearkin.server import schemas
from nearkin.server.fields import also_as_json, has_json, read_json
from nearkin.server.routing import ThisCall, needs, new_router
from nearkin.server.service import Answers, Asked
from nearkin.server.uploads import Boxes, BoxText, Uploads, Whole, read_photo, read_photos
from nearkin.settings.values import parse_conditions

Count = Annotated[int, Query(ge=1, le=100, description="How many candidates to list.")]
Conditions = Annotated[
    tuple[str, ...], Query(description="Each is NAME=VALUE, of an image's column or a record.")
]
Together = Annotated[bool, Query(description="They all show one thing, and share an answer.")]
Repeats = Annotated[bool, Query(description="Labels are kinds, so a name may be given twice.")]

router = new_router()


@router.post("/identify", response_model=schemas.Identification)
@needs("ask")
async def identify(
    call: ThisCall,
    image: UploadFile,
    box: BoxText = "",
    k: Count = 5,
    where: Conditions = (),
    whole: Whole = False,
) -> Any:
    """Name a photo: its `box`, or else the surest object if the gallery has a detector."""
    photo = await read_photo(image, call.settings, box)
    (answer,) = _readable(await call.identify(Asked(k, where, whole), [photo]))
    return answer


@router.post(
    "/identify/batch",
    response_model=schemas.Identifications,
    openapi_extra=also_as_json(schemas.Vectors),
)
@needs("ask")
async def identify_batch(
    call: ThisCall,
    request: Request,
    image: Uploads = (),
    box: Boxes = (),
    k: Count = 5,
    where: Conditions = (),
    whole: Whole = False,
    together: Together = False,
) -> Any:
    """Name several photos or vectors. There is one result for each, in their order."""
    if not has_json(request):
        photos = await read_photos(image, call.settings, box)
        return {"results": await call.identify(Asked(k, where, whole, together), photos)}
    given = await read_json(request, schemas.Vectors)

    def ask(gallery: Gallery) -> Answers:
        conditions = parse_conditions(where)
        return gallery.identify_vectors(
            given.vectors, k=k, where=conditions, together=together, space_id=given.space_id
        )

    call.service.metrics.note_answers(answers := await call.read(ask))
    return {"results": answers}


@router.post("/detect", response_model=schemas.Identifications)
@needs("ask")
async def detect(
    call: ThisCall,
    image: UploadFile,
    k: Count = 5,
    where: Conditions = (),
    repeats: Repeats = False,
) -> Any:
    """Find the things in a photo and name each, the surest first. It needs a detector."""
    photo = await read_photo(image, call.settings)
    require(
        not is_moving(photo.image),
        "This route takes a still photo. `nearkin identify` follows things through a video.",
    )
    if not await call.read(lambda gallery: gallery.info()["detector"]):
        raise HTTPException(
            409,
            "The gallery has no detector. `nearkin gallery add --detector` gives it one, and "
            "POST /identify takes a box.",
        )
    asked = Asked(k, where, surest=False, repeats=repeats)
    return {"results": _readable(await call.identify(asked, [photo]))}


def _readable(answers: Answers) -> Answers:
    for answer in answers:
        if "error" in answer:
            raise InputError(f"Cannot read the image: {answer['error']}.")
    return answers
