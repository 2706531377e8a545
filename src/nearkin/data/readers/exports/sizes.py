"""Whether the images are as large as their export says. If not, its boxes miss their things."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nearkin.data.columns import TextColumn
from nearkin.data.images.decoding import Unreadable, open_image
from nearkin.data.images.sources import StoredImage
from nearkin.data.images.viewing import upright_size
from nearkin.data.readers.exports import shapes
from nearkin.data.readers.exports.annotations import Frame
from nearkin.data.readers.exports.tree import Tree
from nearkin.data.readers.named_files import NamedFiles

_MOST_OPENED, _MOST_FETCHED = 2000, 8


def check_sizes(tree: Tree, frames: Sequence[Frame]) -> None:
    """It reads the headers of a spread of the images."""
    most = _MOST_OPENED if isinstance(tree.image_root, Path) else _MOST_FETCHED
    stated = [(frame.path, size) for frame in frames if (size := _stated(frame))]
    sample = stated[:: len(stated) // most + 1]
    source = NamedFiles(tree.image_root, TextColumn.of(path for path, _ in sample))
    wrong = []
    for position, (path, size) in enumerate(sample):
        with suppress(Unreadable), open_image(StoredImage(source, position, path)) as image:
            is_plain = image.format == "PNG" and "exif" not in image.info  # or all is decoded
            if (real := image.size if is_plain else upright_size(image)) != size:
                wrong.append((path, size, real))
    if wrong:
        path, size, real = wrong[0]
        cause = "turned by its EXIF orientation" if size == real[::-1] else "resized"
        tree.remarks.warnings.append(
            f"{len(wrong):,} of {len(sample):,} images checked are not the size that their "
            f"annotations state: {path} is {real[0]} × {real[1]} upright, and not {size[0]} × "
            f"{size[1]}. If it was {cause} after its boxes were drawn, they now miss their "
            "things. Export again, from these very images."
        )


def _stated(frame: Frame) -> tuple[int, int] | None:
    with suppress(ValueError):
        width, height = (round(shapes.number(side)) for side in frame.size)
        if width > 0 and height > 0 and not frame.is_empty:
            return width, height
    return None
