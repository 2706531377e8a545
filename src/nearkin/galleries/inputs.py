"""What users hand to a gallery, as catalogs and checked arrays."""

import math
import numbers
import os
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearkin.data.boxes import box_text
from nearkin.data.catalog import Catalog, Record
from nearkin.data.columns import Category
from nearkin.data.images.decoding import has_image_content
from nearkin.data.images.in_memory import ListSource, box_of, is_image, name_of
from nearkin.data.images.sources import StoredImage
from nearkin.data.readers import Data, as_data_sets, is_path, read_listings
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.suffixes import IMAGE_SUFFIXES, VIDEO_SUFFIXES, has_suffix
from nearkin.data.storage.urls import is_url
from nearkin.errors import InputError, require
from nearkin.files import PathLike
from nearkin.galleries.as_data import as_data
from nearkin.galleries.backend import Vectors
from nearkin.galleries.labels import spelled

LONGEST_LABEL = 1000


def read_queries(data: Data, options: ReadOptions) -> list[Catalog]:
    """As `read_images`, but a video is one record."""
    if isinstance(data, list) and data and isinstance(data[0], Catalog):  # read already
        return data
    return read_images(data, replace(options, keeps_videos=True))


def read_images(data: Data, options: ReadOptions) -> list[Catalog]:
    """DATA, a list of DATA, or images. Images that are given one by one keep their own names."""
    is_batch = getattr(data, "ndim", 0) == 4
    is_images = isinstance(data, list | tuple) and all(map(is_image, data))
    given = list(data) if is_batch or is_images else as_data_sets(data)
    catalogs = []

    def is_single(value: Any) -> bool:
        is_kept = options.keeps_videos and is_path(value) and _is_one_file(value, VIDEO_SUFFIXES)
        return is_kept or _is_one_image(value)

    for are_single, run in groupby(given, is_single):
        items = list(run)
        if not are_single:
            listings = read_listings(list(map(as_data, items)), options)
            catalogs += [listing.whole() for listing in listings]
        elif all(map(is_path, items)):
            catalogs.append(Catalog.of_files(Path.cwd(), map(Record, map(os.fspath, items))))
        else:
            catalogs.append(_listed(items))
    return catalogs


def _listed(images: list[Any]) -> Catalog:
    """The box of a stored image moves to its record."""
    records = (
        Record(name_of(image, str(place)), box=box_text(box_of(image)))
        for place, image in enumerate(images)
    )
    whole = [each._replace(box=None) if isinstance(each, StoredImage) else each for each in images]
    return Catalog.of_source(ListSource(whole, "images"), records)


def _is_one_image(value: Any) -> bool:
    if not is_path(value):
        return is_image(value)
    return _is_one_file(value, IMAGE_SUFFIXES) or has_image_content(Path(value))


def _is_one_file(name: PathLike, suffixes: tuple[str, ...]) -> bool:
    path = Path(name)
    return not is_url(name) and has_suffix(path.name, suffixes) and not path.is_dir()


def with_boxes(catalogs: Sequence[Catalog], boxes: object) -> list[Catalog]:
    """`boxes` is one box for all images, or a box or None for each."""
    if boxes is None:
        return list(catalogs)
    count, given = sum(map(len, catalogs)), as_list(boxes)
    if all(isinstance(each, numbers.Real) for each in given):
        given = [given] * count
    require(len(given) == count, f"There are {len(given):,} boxes for {count:,} images.")
    rows = np.array(list(map(_checked_box, given)), np.float32).reshape(count, 4)
    own = np.split(rows, np.cumsum([len(catalog) for catalog in catalogs]))
    return [replace(catalog, boxes=each) for catalog, each in zip(catalogs, own, strict=False)]


def _checked_box(box: object) -> list[float]:
    if box is None:
        return [math.nan] * 4
    sides = as_list(box)
    is_box = len(sides) == 4 and all(
        isinstance(s, numbers.Real) and math.isfinite(s) for s in sides
    )
    require(is_box, f"A box must be four numbers, [x, y, width, height]; got {box!r}.")
    return sides


def with_labels(catalogs: Sequence[Catalog], labels: object) -> list[Catalog]:
    """`labels` is one label for all images, or one for each."""
    texts = iter(label_texts(labels, sum(map(len, catalogs))))
    return [
        replace(catalog, labels=Category.of(next(texts) for _ in range(len(catalog))))
        for catalog in catalogs
    ]


def label_texts(labels: object, count: int) -> list[str]:
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        return [label_text(labels)] * count
    values = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    require(len(values) == count, f"There are {len(values):,} labels for {count:,} images.")
    texts = {value: label_text(value) for value in set(map(_hashable, values))}
    return [texts[value] for value in values]


def _hashable(label: object) -> object:
    return label if isinstance(label, str | int) else label_text(label) and label


def label_text(label: object) -> str:
    """As a table's cell would be read."""
    if not isinstance(label, str | numbers.Integral):
        raise InputError(f"A label must be text or a whole number; got {label!r}.")
    text = spelled(str(label))
    require(
        0 < len(text) <= LONGEST_LABEL, f"A label must have from 1 to {LONGEST_LABEL:,} characters."
    )
    if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in text):
        raise InputError(f"The label {text!a} holds a control character. Remove it.")
    return text


def as_list(values: object) -> list[Any]:
    """From None, one value, or several."""
    if isinstance(values, Iterable) and not isinstance(values, str):
        return list(values)
    return [] if values is None else [values]


def as_rows(vectors: ArrayLike, dim: int) -> NDArray[Any]:
    """(n, dim), without a copy. One vector is one row."""
    array = np.atleast_2d(vectors.detach().cpu() if hasattr(vectors, "detach") else vectors)
    require(
        array.ndim == 2 and array.shape[1] == dim and array.dtype.kind in "fiu",
        f"vectors must be numbers of shape (n, {dim}), as the gallery's model gives; got "
        f"{array.dtype} of shape {array.shape}.",
    )
    return array


def unit_vectors(rows: NDArray[Any], first: int = 0) -> Vectors:
    """`first` is the number that messages give the first row."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
    is_usable = np.isfinite(lengths) & (lengths > 0)
    if not is_usable.all():
        raise InputError(f"Row {first + np.argmin(is_usable):,} of vectors is zero or not finite.")
    units: Vectors = (rows / lengths[:, None]).astype(np.float32)
    return units
