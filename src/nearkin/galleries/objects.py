"""The things that a detector finds in a photo, each cut out as a given box would be."""

from typing import NamedTuple

from PIL import Image

from nearkin.data.boxes import Box, corners_in, whole_pixels
from nearkin.data.images.decoding import open_image
from nearkin.data.images.sources import StoredImage
from nearkin.data.images.viewing import as_viewed, cut_out
from nearkin.data.storage.retries import retried
from nearkin.detection.detector import Detector


class Found(NamedTuple):
    box: Box
    score: float
    crop: Image.Image


@retried
def find_objects(detector: Detector, stored: StoredImage) -> list[Found]:
    """The surest first. The photo is decoded once for all of them."""
    with open_image(stored) as image:
        viewed = as_viewed(image)
    (found,) = detector.detect([viewed])
    boxes = [whole_pixels(found.box(index)) for index in range(len(found))]
    return [
        Found(box, round(score, 4), cut_out(viewed, corners_in(box, viewed.size)))
        for box, score in zip(boxes, found.scores.tolist(), strict=True)
    ]
