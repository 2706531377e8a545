"""The images of torch and Hugging Face data sets."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from nearkin.data.images.in_memory import check_image, content_of
from nearkin.data.images.sources import Content
from nearkin.errors import require
from nearkin.forks import ThreadLock

_TRIED_TWICE = 16  # items; a random flip changes at least one of them, but for 1 time in 65,536


class CellSource:
    """The image column of a Hugging Face data set."""

    def __init__(self, dataset: Any, column: str) -> None:
        self._dataset = dataset
        self._column = column

    def __len__(self) -> int:
        return len(self._dataset)

    def open(self, index: int) -> Content:
        cell = self._dataset[index][self._column]
        if isinstance(cell, Mapping):
            cell = cell["bytes"] or cell["path"]
        return content_of(np.asarray(cell) if isinstance(cell, list) else cell)

    def size(self, index: int) -> int:
        return 0


class ItemSource:
    """The items of a torch data set, read one at a time: it need not be safe in threads.

    `key` is the image's, where items are dictionaries.
    """

    def __init__(self, dataset: Any, key: str | None = None) -> None:
        self._dataset = dataset
        self._key = key
        self._name = type(dataset).__name__
        self._reading = ThreadLock()

    def __len__(self) -> int:
        return len(self._dataset)

    def open(self, index: int) -> Content:
        with self._reading:
            content = content_of(self._image(index), f"Item {index} of the {self._name}")
            if isinstance(content, Image.Image):
                content.load()
        return content

    def size(self, index: int) -> int:
        return 0

    def check(self) -> None:
        """Refuse items that are no images, or that are other images each time."""
        for index in np.linspace(0, len(self) - 1, _TRIED_TWICE).astype(int).tolist():
            try:
                first, second = self._image(index), self._image(index)
            except OSError:  # a bad file is skipped and listed later
                continue
            check_image(f"The image of item {index} of the {self._name}", first)
            if isinstance(first, Image.Image) or hasattr(first, "ndim"):
                name = f"Item {index} of the {self._name}"
                require(
                    content_of(first, name) == content_of(second, name),
                    f"The {self._name} gives another image each time that an item is read. Leave "
                    "out its random transforms: nearkin augments images itself, repeatably.",
                )

    def _image(self, index: int) -> Any:
        item = self._dataset[index]
        if self._key is not None:
            return item[self._key]
        return item[0] if isinstance(item, tuple | list) else item
