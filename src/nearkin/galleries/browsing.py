"""Looking through a gallery as a person does: by part of a name, and at its pictures."""

import io
import unicodedata
from typing import NamedTuple

import numpy as np

from nearkin.data.images.decoding import Unreadable
from nearkin.data.images.resizing import load_thumbnail
from nearkin.data.images.sources import StoredImage
from nearkin.galleries.backend import Identity, Integers, NotEnrolled, View
from nearkin.galleries.history import by_identity
from nearkin.galleries.originals import Originals

_ENLARGED_SIDE = 1600
_PLAIN = str.maketrans("øłđħıŧ", "oldhit") | dict.fromkeys(range(0x300, 0x370))  # strokes, accents


def folded(name: str) -> str:
    """Equal for names that differ only in case, accents and spacing."""
    plain = unicodedata.normalize("NFKD", name.casefold()).translate(_PLAIN)
    return " ".join(unicodedata.normalize("NFC", plain).split())


class Directory:
    """The identities in sorted order. It lists them again only after a change."""

    def __init__(self) -> None:
        self._listed: tuple[str, list[tuple[str, Identity]]] = "", []

    def find(self, view: View, containing: str, like: str | None) -> list[Identity]:
        token, listed = self._listed
        if token != view.state.token:
            listed = [(folded(each.label), each) for each in sorted(view.labels().values())]
            self._listed = view.state.token, listed
        part, whole = folded(containing), like and folded(like)
        return [each for name, each in listed if part in name and whole in (None, name)]


class Binned(NamedTuple):
    label: str
    ids: list[int]


def binned_identities(view: View) -> list[Binned]:
    groups = by_identity(view, view.pile("bin"))
    entries = view.entries(np.array([ids[0] for ids in groups], np.int64))
    labels = (entry.record.label for entry in entries)
    return sorted(map(Binned, labels, (ids.tolist() for ids in groups)))


def best_picture(view: View, ids: Integers) -> StoredImage:
    """Of one image: its file if that is still the same, or else its thumbnail."""
    try:
        return Originals.of(view, ids).best(0)[0]
    except Unreadable as error:  # its words would name the file's place
        raise NotEnrolled("The gallery has no picture of this item.") from error


def as_jpeg(image: StoredImage) -> bytes:
    """Upright, cropped to its box, and about as large as a screen."""
    load_thumbnail(image, _ENLARGED_SIDE).save(file := io.BytesIO(), "JPEG", quality=88)
    return file.getvalue()
