"""From stored images to their details."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

from nearkin.data.images.loading import default_workers
from nearkin.data.images.prefetching import prefetched
from nearkin.data.images.resizing import load_thumbnail
from nearkin.data.images.sources import StoredImage
from nearkin.kernels.allocator import let_malloc_keep_tiles
from nearkin.matching.features import DECODED_SIDE, Features, find_features


def read_features(image: StoredImage) -> Features:
    """Of the upright image, cropped to its box."""
    let_malloc_keep_tiles()
    return find_features(load_thumbnail(image, DECODED_SIDE))


def features_of(image_at: Callable[[int], StoredImage], rows: Iterable[int]) -> Iterator[Features]:
    """Threads run ahead of the reader."""
    found = prefetched(lambda row: read_features(image_at(row)), rows, default_workers())
    with closing(found):
        yield from found
