"""One image as the templates show it."""

import io
from typing import NamedTuple, TypedDict

from nearkin.data.catalog import Catalog
from nearkin.data.images.decoding import Unreadable
from nearkin.data.images.resizing import load_thumbnail
from nearkin.data.images.sources import StoredImage
from nearkin.pages.rendering import data_url

MOST_CARDS = 400  # on a page, which with the limits below stays under 5 MB

_SIDE, _MOST_BYTES, _LONGEST_TEXT = 112, 6500, 160


class Card(TypedDict):
    """A run keeps its cards as JSON. `picture` is a data URL, or None if the image has gone."""

    path: str
    label: str
    picture: str | None
    title: str
    mark: str


class Picture(NamedTuple):
    url: str
    width: int
    height: int


def card(catalog: Catalog, index: int, title: str = "", mark: str = "") -> Card:
    """`mark` is "query", "right", "wrong", "match", "unknown", "doubtful" or ""."""
    path, label = (shortened(column[index]) for column in (catalog.paths, catalog.labels))
    picture = picture_of(catalog.image(index), _SIDE, _MOST_BYTES)
    url = picture.url if picture else None
    return {"path": path, "label": label, "picture": url, "title": title, "mark": mark}


def shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"…{text[-_LONGEST_TEXT:]}"


def picture_of(stored: StoredImage, side: int, most_bytes: int) -> Picture | None:
    """None if the image has gone since it was embedded."""
    try:
        small = load_thumbnail(stored, side)
    except Unreadable:
        return None
    for quality in (80, 55, 25):
        small.save(buffer := io.BytesIO(), "JPEG", quality=quality)
        if buffer.tell() <= most_bytes:
            break
    return Picture(data_url("image/jpeg", buffer.getvalue()), *small.size)
