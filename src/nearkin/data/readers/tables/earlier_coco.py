"""COCO as a table, only for stopped runs that read it so. See `ReadOptions.earlier_rules`."""

from typing import Any

from nearkin.data.readers.remarks import Remarks
from nearkin.errors import InputError
from nearkin.wording import counted

# Where identities are kept when no key has a usual name: the first of these that varies.
COCO_LABELS = ("name", "track_id", "instance_id", "category")

_BOOKKEEPING = {
    *("id", "image_id", "attributes", "segmentation", "area", "iscrowd"),
    *("width", "height", "license", "coco_url", "flickr_url"),
}


def is_coco(document: Any) -> bool:
    return isinstance(document, dict) and all(
        isinstance(document.get(key), list) for key in ("images", "annotations")
    )


def coco_objects(document: dict[str, Any], table: str, remarks: Remarks) -> list[dict[str, Any]]:
    """Each annotation's keys, with its attributes, its image's keys and its category's name."""
    try:
        images = {image["id"]: image for image in document["images"]}
        categories = {each["id"]: each.get("name") for each in document.get("categories") or ()}
        objects = []
        for annotation in document["annotations"]:
            attributes = annotation.get("attributes")
            fields = images[annotation["image_id"]] | annotation
            if isinstance(attributes, dict):
                fields |= attributes
            if "category_id" in fields:
                fields.setdefault("category", categories.get(fields["category_id"]))
            objects.append({key: fields[key] for key in fields if key not in _BOOKKEEPING})
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{table} is not whole COCO JSON ({error!r}). Each image needs an id, and each "
            "annotation the image_id of one of them."
        ) from error
    if bare := len(images.keys() - {each["image_id"] for each in document["annotations"]}):
        remarks.ignored.append(f"{counted(bare, 'image')} without annotations in {table}")
    return objects
