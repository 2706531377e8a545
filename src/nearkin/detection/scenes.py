"""What a detector trains on: windows on the frames, and collages of their things on clutter."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from PIL import Image

from nearkin.data.boxes import corners_in
from nearkin.data.frames import Boxes, Frames
from nearkin.data.images.decoding import Unreadable, open_image
from nearkin.data.images.resizing import Size
from nearkin.data.images.viewing import as_viewed, upright_size
from nearkin.data.transforms.backgrounds import Corners, clutter, cut_out, scrap_of
from nearkin.detection.detections import areas, shared_areas
from nearkin.detection.framing import Framing
from nearkin.seeds import generator

_ZOOMS = (0.5, 1.5)
_STRETCH = 0.15
_TURN_CHANCE = 0.3  # of any quarter turn or reflection; otherwise it is at most mirrored
_AIMED_SHARE = 0.7  # of the windows, which are sure to show a thing
_LEAST_SHOWN = 0.5  # of a box that a window cuts; with less it is ignored
_MOST_PASTED = 6
_PLACES_TRIED = 12
_MOST_HIDDEN = 0.15  # of a pasted thing, by another
_RECOLOUR_CHANCE = 0.3
_SCRAP_FRAMES, _SCRAPS_PER_FRAME = 48, 12
_NO_BOXES = np.empty((0, 4), np.float32)


class Scene(NamedTuple):
    """An RGB image, its things, and its regions that count as neither thing nor background."""

    image: Image.Image
    things: Boxes
    ignored: Boxes


class Scenes:
    """Views of one `size`, each decided by its generator alone. Loader threads share it."""

    def __init__(
        self, frames: Frames, framing: Framing, size: Size, cache_bytes: float, seed: int
    ) -> None:
        self._frames = frames
        self._framing = framing
        self._size = np.array(size[::-1])  # width and height
        self._with_things = np.flatnonzero(frames.counts)
        self._room = cache_bytes
        self._seed = seed
        self._kept: dict[int, Scene] = {}

    def window(self, index: int, random: np.random.Generator) -> Scene:
        """A part of one frame, zoomed and turned."""
        frame = self._frame(index)
        zoom = _random_zoom(random)
        reach = self._size / zoom
        frame_size = np.array(frame.image.size)
        start = random.random(2) * (frame_size - reach)
        if len(frame.things) and random.random() < _AIMED_SHARE:
            thing = random.choice(frame.things)
            start = thing[:2] + thing[2:] / 2 - random.uniform(0.15, 0.85, 2) * reach
            start = start.clip(*np.sort([np.zeros(2), frame_size - reach], axis=0))

        low, high = np.maximum(start, 0), np.minimum(start + reach, frame_size)
        place = ((low - start) * zoom).round()
        sides = ((high - low) * zoom).round().clip(1)
        part = frame.image.resize(_whole(sides), Image.Resampling.BILINEAR, (*low, *high))
        is_filled = (sides >= self._size).all()
        image = part if is_filled else clutter(_whole(self._size), self._scraps, random)
        if not is_filled:
            image.paste(part, _whole(place))

        def moved(boxes: Boxes) -> Boxes:
            scale = np.tile(sides / (high - low), 2)
            return np.array((boxes - [*low, 0, 0]) * scale + [*place, 0, 0], np.float32)

        image = image.crop((0, 0, *_whole(self._size)))
        view = Scene(image, moved(frame.things), moved(frame.ignored))
        return _turned(_cut_to_image(view), random)

    def collage(self, random: np.random.Generator) -> Scene:
        """Things from several frames, on a background that none of them was seen on."""
        image = clutter(_whole(self._size), self._scraps, random)
        boxes = _NO_BOXES
        zoom = _random_zoom(random)
        for index in random.choice(self._with_things, random.integers(1, _MOST_PASTED + 1)):
            frame = self._frame(index)
            if not len(frame.things):  # it has become unreadable
                continue
            thing = cut_out(frame.image, _corners(random.choice(frame.things), frame.image))
            sides = (thing.size * zoom * np.exp(random.uniform(-_STRETCH, _STRETCH))).clip(2)
            thing = _varied(thing.resize(_whole(sides), Image.Resampling.BILINEAR), random)
            if (box := self._free_place(thing.size, boxes, random)) is not None:
                image.paste(thing, _whole(box[0, :2]), thing)
                boxes = np.vstack([boxes, box])
        return _cut_to_image(Scene(image, boxes, _NO_BOXES))

    def _free_place(
        self, size: tuple[int, int], taken: Boxes, random: np.random.Generator
    ) -> Boxes | None:
        """One box (1, 4) that hides little of any other, and may hang a little over the edge."""
        sides = np.tile(size, (_PLACES_TRIED, 1))
        starts = random.random(sides.shape) * (self._size - 0.8 * sides) - 0.1 * sides
        tried = np.hstack([starts.round(), sides]).astype(np.float32)
        smaller = np.minimum(areas(tried)[:, None], areas(taken))
        free = tried[(shared_areas(tried, taken) <= _MOST_HIDDEN * smaller).all(axis=1)]
        return free[:1] if len(free) else None

    @cached_property
    def _scraps(self) -> list[Image.Image]:
        """Half are from things, and half from anywhere. None is large enough to show a thing."""
        random = generator(self._seed, "scraps")
        scraps = []
        for index in random.permutation(self._with_things)[:_SCRAP_FRAMES]:
            frame = self._frame(index)
            image = frame.image.copy()
            for box in frame.ignored:
                image.paste("grey", _corners(box, image))
            side = frame.things[:, 2:].max(axis=1).min(initial=max(image.size)) / 2
            regions = [_corners(box, image) for box in frame.things] or [(0, 0, *image.size)]
            for _ in range(_SCRAPS_PER_FRAME // 2):
                for region in (regions[random.integers(len(regions))], (0, 0, *image.size)):
                    scraps.append(scrap_of(image, region, side, random))
        return scraps

    def _frame(self, index: int) -> Scene:
        """At the detector's scale. As many as fit the budget are decoded only once."""
        if (frame := self._kept.get(index)) is None:
            frame = self._read(index)
            self._room -= 4 * frame.image.width * frame.image.height
            if self._room >= 0:
                self._kept[index] = frame
        return frame

    def _read(self, index: int) -> Scene:
        frames = self._frames
        try:
            with open_image(frames.catalog.image(index)) as opened:
                width, height = upright_size(opened)
                size = self._framing.scaled_size(width, height)[::-1]
                opened.draft("RGB", (max(size), max(size)))
                image = as_viewed(opened).resize(size, Image.Resampling.BILINEAR)
        except Unreadable as error:
            frames.catalog.skip(index, error.reason)
            return Scene(Image.new("RGB", _whole(self._size)), _NO_BOXES, _NO_BOXES)
        zoom = np.array([size[0] / width, size[1] / height] * 2, np.float32)
        return Scene(image, frames.things[index] * zoom, frames.ignored[index] * zoom)


def _random_zoom(random: np.random.Generator) -> Boxes:
    """Of the width and of the height."""
    stretch = random.uniform(-_STRETCH, _STRETCH, 2)
    return np.exp(random.uniform(*np.log(_ZOOMS)) + stretch).astype(np.float32)


def _whole(pair: np.ndarray) -> tuple[int, int]:
    return round(pair[0]), round(pair[1])


def _corners(box: Boxes, image: Image.Image) -> Corners:
    """At least two pixels each way, since a tiny thing may be scaled to less."""
    x, y, width, height = box.tolist()
    x, y = min(x, image.width - 2), min(y, image.height - 2)
    return corners_in((x, y, max(2, width), max(2, height)), image.size)


def _cut_to_image(scene: Scene) -> Scene:
    def cut(boxes: Boxes) -> Boxes:
        starts = boxes[:, :2].clip(0, scene.image.size)
        ends = (boxes[:, :2] + boxes[:, 2:]).clip(0, scene.image.size)
        return np.hstack([starts, ends - starts]).astype(np.float32)

    things = cut(scene.things)
    counts = areas(things) >= _LEAST_SHOWN * areas(scene.things)
    ignored = np.vstack([cut(scene.ignored), things[~counts]])
    return Scene(scene.image, things[counts], ignored[areas(ignored) > 0])


def _turned(scene: Scene, random: np.random.Generator) -> Scene:
    """Mirrored, turned upside down or transposed. Together those make every quarter turn."""
    image, boxes = scene.image, np.vstack([scene.things, scene.ignored])
    is_free = random.random() < _TURN_CHANCE
    mirrors, inverts, transposes = random.random(3) < (0.5, is_free / 2, is_free / 2)
    if mirrors:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        boxes[:, 0] = image.width - boxes[:, 0] - boxes[:, 2]
    if inverts:
        image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
        boxes[:, 1] = image.height - boxes[:, 1] - boxes[:, 3]
    if transposes and image.width == image.height:
        image = image.transpose(Image.Transpose.TRANSPOSE)
        boxes = boxes[:, [1, 0, 3, 2]]
    return Scene(image, boxes[: len(scene.things)], boxes[len(scene.things) :])


def _varied(thing: Image.Image, random: np.random.Generator) -> Image.Image:
    """A cut-out in another pose and sometimes in other colours, as a new product would be."""
    if random.random() < _RECOLOUR_CHANCE:
        *colours, alpha = thing.split()
        thing = Image.merge("RGBA", [*(colours[band] for band in random.permutation(3)), alpha])
    if random.random() < _TURN_CHANCE:
        return thing.transpose(Image.Transpose(int(random.integers(len(Image.Transpose)))))
    return thing.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else thing
