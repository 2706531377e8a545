"""What users hand to a gallery, as catalogs and checked arrays."""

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

from nearkin.data.catalog import Catalog, Record
from nearkin.data.columns import Category
from nearkin.data.images.decoding import has_image_content
from nearkin.data.images.in_memory import ListSource, is_image, name_of
from nearkin.data.readers import Data, as_data_sets, is_path, read_listings
from nearkin.data.readers.options import ReadOptions
from nearkin.data.readers.suffixes import IMAGE_SUFFIXES, has_suffix
from nearkin.data.storage.urls import is_url
from nearkin.errors import InputError, require
from nearkin.galleries.backend import Vectors
from nearkin.galleries.labels import spelled

LONGEST_LABEL = 1000


def read_images(data: Data, options: ReadOptions) -> list[Catalog]:
    """DATA, a list of DATA, or images. Images that are given one by one keep their own names."""
    is_batch = getattr(data, "ndim", 0) == 4
    is_images = isinstance(data, list | tuple) and all(map(is_image, data))
    given = list(data) if is_batch or is_images else as_data_sets(data)
    catalogs = []
    for are_single, run in groupby(given, _is_one_image):
        items = list(run)
        if not are_single:
            catalogs += [listing.whole() for listing in read_listings(items, options)]
        elif all(map(is_path, items)):
            catalogs.append(Catalog.of_files(Path.cwd(), map(Record, map(os.fspath, items))))
        else:
            records = (Record(name_of(image, str(place))) for place, image in enumerate(items))
            catalogs.append(Catalog.of_source(ListSource(items, "images"), records))
    return catalogs


def _is_one_image(value: Any) -> bool:
    if not is_path(value):
        return is_image(value)
    path = Path(value)
    looks_like_one = has_suffix(path.name, IMAGE_SUFFIXES) and not path.is_dir()
    return not is_url(value) and (looks_like_one or has_image_content(path))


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
