"""Frames with a detector's right, false and missed boxes, as its report shows them."""

from collections.abc import Mapping

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.images.decoding import open_image
from nearkin.data.images.viewing import upright_size
from nearkin.detection.scoring import Matches
from nearkin.pages.cards import picture_of, shortened
from nearkin.records import JsonObject

_MOST_WRONG, _FEWEST = 18, 6
_SIDE, _MOST_BYTES = 640, 60_000


def frame_cards(catalog: Catalog, matches: Mapping[int, Matches]) -> list[JsonObject]:
    """Those with the most mistakes first. If they are few, a spread of the others follows."""
    mistakes = {index: len(each.missed) + len(each.false) for index, each in matches.items()}
    wrong = sorted(filter(mistakes.get, mistakes), key=lambda index: -mistakes[index])
    right = [index for index in mistakes if not mistakes[index]]
    spread = right[:: len(right) // _FEWEST + 1][: max(0, _FEWEST - len(wrong))]
    cards = (_card(catalog, index, matches[index]) for index in [*wrong[:_MOST_WRONG], *spread])
    return list(filter(None, cards))


def _card(catalog: Catalog, index: int, matches: Matches) -> JsonObject | None:
    """Its boxes are in percent of the frame's sides."""
    if (picture := picture_of(catalog.image(index), _SIDE, _MOST_BYTES)) is None:
        return None
    with open_image(catalog.image(index)) as image:
        per_pixel = 100 / np.tile(upright_size(image), 2)
    kinds = {
        "found": matches.found.boxes[matches.owners >= 0],
        "false": matches.false.boxes,
        "missed": matches.missed,
    }
    boxes = {kind: (each * per_pixel).round(2).tolist() for kind, each in kinds.items()}
    return {"path": shortened(catalog.paths[index]), "picture": picture.url, "boxes": boxes}
