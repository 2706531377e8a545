"""Enrolling photos and vectors."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, count
from typing import Annotated, Any

from fastapi import Form, Request, UploadFile

from nearkin.data.boxes import parse_box
from nearkin.data.images.resizing import load_thumbnail
from nearkin.data.images.sources import StoredImage
from nearkin.errors import require
from nearkin.galleries.gallery import Gallery
from nearkin.server import schemas
from nearkin.server.fields import also_as_json, has_json, read_json
from nearkin.server.problems import Refusal
from nearkin.server.routing import ThisCall, needs, new_router
from nearkin.server.service import Call
from nearkin.server.uploads import Boxes, BoxText, Photo, Uploads, Whole, read_photo, read_photos

Labels = Annotated[tuple[str, ...], Form(description="One for all the photos, or one for each.")]

router = new_router()


@router.post("/items", response_model=schemas.Enrolled)
@needs("enrol")
async def enrol(
    call: ThisCall,
    image: UploadFile,
    label: Annotated[str, Form()],
    box: BoxText = "",
    whole: Whole = False,
) -> Any:
    """Enrol a photo under a new label, or one that exists.

    A gallery with a detector crops it. If it holds several things, status 409 gives their `boxes`.
    """
    photo = await read_photo(image, call.settings, box)
    # To refuse a damaged one in its own words.
    await call.read(lambda _: load_thumbnail(photo.image, 1), [photo])
    (result,) = await _enrol(call, [photo], [label], whole)
    if boxes := result.get("boxes"):
        detail = f"The photo holds {len(boxes)} things. Send it again with one of them as `box`."
        raise Refusal(409, detail, boxes=boxes)
    require("error" not in result, "The photo is blank, so it was not enrolled.")
    return result


@router.post(
    "/items/batch",
    response_model=schemas.Enrolments,
    openapi_extra=also_as_json(schemas.LabelledVectors),
)
@needs("enrol")
async def enrol_batch(
    call: ThisCall,
    request: Request,
    image: Uploads = (),
    label: Labels = (),
    box: Boxes = (),
    whole: Whole = False,
) -> Any:
    """Enrol several photos or vectors in one change. One that is left out has an `error`."""
    if has_json(request):
        given = await read_json(request, schemas.LabelledVectors)
        return {"results": await call.change(partial(_add_vectors, given))}
    photos = await read_photos(image, call.settings, box)
    results = await _enrol(call, photos, _one_for_each(label, len(photos)), whole)
    call.warnings += [f"{r['path']} was left out: {r['error']}." for r in results if "error" in r]
    return {"results": results}


async def _enrol(
    call: Call, photos: list[Photo], labels: Sequence[str], whole: bool
) -> list[dict[str, Any]]:
    images = list(_named_apart([photo.image for photo in photos]))

    def add(gallery: Gallery) -> list[dict[str, Any]]:
        # Forced, or a label that looks like one of `cluster`'s might send its photo to the review.
        done = gallery.add(images, labels, whole=whole, force=True)
        call.warnings += _warnings_of(done)
        results = _results_of(gallery, done)
        return [{"path": image.name} | results[image.name] for image in images]

    call.warn_of_frames(photos)
    return await call.change(add)


def _results_of(gallery: Gallery, done: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """By the photos' names."""
    asked = [*done["ids"], *(each["id"] for each in done["repeats"])]
    items = {item["id"]: item for item in gallery.items(ids=asked)}

    def enrolled(number: int, is_new: bool) -> dict[str, Any]:
        item = items[number]
        return {
            "id": number,
            "label": item["label"],
            "added": is_new,
            "box": parse_box(item["box"]),
        }

    results = {items[number]["path"]: enrolled(number, True) for number in done["ids"]}
    results |= {each["path"]: enrolled(each["id"], False) for each in done["repeats"]}
    for path, reason in done["skipped_images"].items():
        results[path] = {"id": None, "label": None, "added": False, "error": reason}
    for each in done["crowded"]:
        results[each["path"]]["boxes"] = each["boxes"]
    return results


def _warnings_of(done: dict[str, Any]) -> Iterator[str]:
    for each in done["repeats"]:
        if label := each["ignored"].get("label"):
            yield f"{each['path']} is enrolled already, so the new label {label} was ignored."
    for path in done["uncropped"]:
        yield f"The detector found nothing in {path}, which went in whole."


def _add_vectors(given: schemas.LabelledVectors, gallery: Gallery) -> list[dict[str, Any]]:
    labels = _one_for_each(given.labels, len(given.vectors))
    ids = gallery.add_vectors(given.vectors, labels, space_id=given.space_id)
    items = gallery.items(ids=ids.tolist())
    return [{"path": "", "id": each["id"], "label": each["label"], "added": True} for each in items]


def _one_for_each(labels: Sequence[str], number: int) -> list[str]:
    require(
        len(labels) in (1, number),
        f"There are {len(labels):,} labels for {number:,} images. Give one for all, or one for "
        "each, in their order.",
    )
    return list(labels) * (number // len(labels))


def _named_apart(images: Sequence[StoredImage]) -> Iterator[StoredImage]:
    """The gallery reports on images by name, and clients often call them all the same."""
    taken: set[str] = set()
    for image in images:
        numbered = (f"{image.name} ({number})" for number in count(2))
        name = next(name for name in chain([image.name], numbered) if name not in taken)
        taken.add(name)
        yield image._replace(name=name)
