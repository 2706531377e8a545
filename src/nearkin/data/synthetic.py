"""Generated pictures of spotted beetles, for the demo and the tests."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from nearkin.data.boxes import Box, box_text
from nearkin.data.catalog import Record
from nearkin.data.readers.tables import write_table
from nearkin.progress import progress
from nearkin.seeds import generator

_CANVAS = 128
_PATCHES = 6  # of ground, across a canvas
_USUAL_SHARE = 0.92  # of its photo's side, that a beetle's canvas takes
_CELL, _SCENE_CELLS = 200, (4, 2)  # a scene has a cell for each beetle
_GAP = 24
_MOST_IN_A_SCENE = 7
_SHELLS = [(200, 40, 30), (225, 120, 25), (220, 190, 50), (60, 150, 110), (90, 110, 200)]
# Each camera's ground colour, colour cast and blur.
_CAMERAS = [
    ((95, 135, 70), (1.0, 1.0, 1.0), 0.0),
    ((170, 145, 105), (1.1, 1.0, 0.85), 0.8),
    ((125, 130, 140), (0.88, 0.98, 1.12), 1.4),
]


def write_beetles(
    folder: Path, individuals: range, photos: int, size: int = 64, seed: int = 0
) -> Path:
    """Write a class folder for each individual, and return a table that adds their cameras."""
    records = []
    with progress("Drawing beetles", len(individuals)) as advance:
        for individual in individuals:
            label = f"beetle-{individual:04d}"
            (folder / label).mkdir(parents=True, exist_ok=True)
            beetle = _draw_beetle(generator(seed, "beetle", individual))
            for photo in range(photos):
                camera = (individual + photo) % len(_CAMERAS)
                image = _photograph(beetle, camera, generator(seed, "photo", individual, photo))
                records.append(Record(f"{label}/{photo:02d}.jpg", label, f"camera-{camera}"))
                image.resize((size, size)).save(folder / records[-1].path, quality=90)
            advance()
    write_table(folder / "beetles.csv", records)
    return folder / "beetles.csv"


def write_scenes(folder: Path, individuals: range, count: int, seed: int = 0) -> Path:
    """Write whole photos of several beetles each, and return a table of their boxes."""
    folder.mkdir(parents=True, exist_ok=True)
    records = []
    for number in range(count):
        random = generator(seed, "scene", number)
        shown = random.choice(individuals, random.integers(2, _MOST_IN_A_SCENE + 1), replace=False)
        scene, boxes = draw_scene(shown.tolist(), number % len(_CAMERAS), random, seed)
        scene.save(folder / f"{number:03d}.jpg", quality=90)
        records += [Record(f"{number:03d}.jpg", box=box_text(box)) for box in boxes]
    write_table(folder / "scenes.csv", records, ("path", "box"))
    return folder / "scenes.csv"


def draw_scene(
    individuals: Sequence[int], camera: int, random: np.random.Generator, seed: int = 0
) -> tuple[Image.Image, list[Box]]:
    """Each beetle's box frames it as `write_beetles` does."""
    columns, rows = _SCENE_CELLS
    scene = _ground(camera, (columns * _CELL, rows * _CELL), random)
    boxes: list[Box] = []
    for individual, cell in zip(individuals, random.permutation(columns * rows), strict=False):
        side = round(_CANVAS * random.uniform(0.9, 1.1))
        corner = np.array(divmod(cell, rows)) * _CELL + random.integers(_GAP, _CELL - side, 2)
        left, top = corner.tolist()
        beetle = _draw_beetle(generator(seed, "beetle", individual))
        posed = _posed(beetle, round(_USUAL_SHARE * side), random)
        margin = (side - posed.width) // 2
        scene.paste(posed, (left + margin, top + margin), posed)
        boxes.append((left, top, side, side))
    return _exposed(scene, camera, random), boxes


def _draw_beetle(random: np.random.Generator) -> Image.Image:
    """Many beetles share a shell colour. The spots tell them apart."""
    beetle = Image.new("RGBA", (_CANVAS, _CANVAS))
    pen = ImageDraw.Draw(beetle)
    x, y, dark = _CANVAS / 2, _CANVAS / 2 + 4, (25, 20, 20)
    half_width, half_length = random.uniform(32, 42), random.uniform(42, 48)

    def oval(dx: float, dy: float, across: float, along: float, colour: tuple[int, ...]) -> None:
        pen.ellipse((x + dx - across, y + dy - along, x + dx + across, y + dy + along), colour)

    for dy in (-22, 0, 22):
        for reach in (-half_width - 9, half_width + 9):
            pen.line((x, y + dy / 2, x + reach, y + dy * 1.4), dark, 3)
    oval(0, -half_length, 15, 12, dark)
    oval(0, 0, half_width, half_length, _SHELLS[random.integers(len(_SHELLS))])
    pen.line((x, y - half_length, x, y + half_length), dark, 2)
    for _ in range(random.integers(2, 6)):
        angle, distance = random.uniform(0.25, np.pi - 0.25), random.uniform(0.3, 0.75)
        dx, dy = distance * half_width * np.sin(angle), distance * half_length * np.cos(angle)
        radius, colour = random.uniform(4, 9), dark if random.random() < 0.65 else (245, 240, 225)
        oval(dx, dy, radius, radius, colour)
        oval(-dx, dy, radius, radius, colour)
    return beetle


def _photograph(beetle: Image.Image, camera: int, random: np.random.Generator) -> Image.Image:
    scene = _ground(camera, beetle.size, random)
    posed = _posed(beetle, round(_CANVAS * random.uniform(0.8, 1.05)), random)
    left, top = (_CANVAS - posed.width) // 2 + random.integers(-6, 7, 2)
    scene.paste(posed, (int(left), int(top)), posed)
    return _exposed(scene, camera, random)


def _ground(camera: int, size: tuple[int, int], random: np.random.Generator) -> Image.Image:
    across, down = (_PATCHES * side // _CANVAS for side in size)
    patches = np.array(_CAMERAS[camera][0]) + random.normal(0, 22, (down, across, 3))
    coarse = Image.fromarray(patches.clip(0, 255).astype(np.uint8))
    return coarse.resize(size, Image.Resampling.BICUBIC)


def _posed(beetle: Image.Image, side: int, random: np.random.Generator) -> Image.Image:
    return beetle.resize((side, side)).rotate(random.uniform(-25, 25), Image.Resampling.BILINEAR)


def _exposed(scene: Image.Image, camera: int, random: np.random.Generator) -> Image.Image:
    _, cast, blur = _CAMERAS[camera]
    scene = ImageEnhance.Brightness(scene).enhance(random.uniform(0.65, 1.25))
    blurred = np.asarray(scene.filter(ImageFilter.GaussianBlur(blur)))
    return Image.fromarray((blurred * np.array(cast)).clip(0, 255).astype(np.uint8))
