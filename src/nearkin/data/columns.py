"""Columns of text that hold millions of values without a Python object for each."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.errors import not_utf_8

TEXT = np.dtypes.StringDType()
MISSING = -1

Indices = NDArray[np.integer[Any]]

_VALUES_PER_CHUNK = 1 << 16


@dataclass(frozen=True)
class TextColumn:
    """Strings packed in one buffer, which selections share."""

    buffer: bytearray
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.starts)

    def __contains__(self, text: object) -> bool:
        return any(text == each for each in self)

    def __getitem__(self, index: int) -> str:
        return self.buffer[self.starts[index] : self.stops[index]].decode()

    def __iter__(self) -> Iterator[str]:
        for first in range(0, len(self), _VALUES_PER_CHUNK):
            chunk = slice(first, first + _VALUES_PER_CHUNK)
            spans = zip(self.starts[chunk].tolist(), self.stops[chunk].tolist(), strict=True)
            yield from [self.buffer[start:stop].decode() for start, stop in spans]

    @staticmethod
    def of(texts: Iterable[str]) -> "TextColumn":
        builder = TextColumnBuilder()
        for text in texts:
            builder.append(text)
        return builder.build()

    def take(self, indices: Indices) -> "TextColumn":
        return TextColumn(self.buffer, self.starts[indices], self.stops[indices])

    @staticmethod
    def concatenate(columns: Sequence["TextColumn"]) -> "TextColumn":
        offsets = np.cumsum([0, *(len(column.buffer) for column in columns)])
        return TextColumn(
            bytearray().join(column.buffer for column in columns),
            np.concatenate([c.starts + o for c, o in zip(columns, offsets, strict=False)]),
            np.concatenate([c.stops + o for c, o in zip(columns, offsets, strict=False)]),
        )


class TextColumnBuilder:
    def __init__(self) -> None:
        self._buffer, self._ends = bytearray(), array("q", [0])

    def append(self, text: str) -> None:
        try:
            self._buffer += text.encode()
        except UnicodeEncodeError as error:
            raise not_utf_8(error) from error
        self._ends.append(len(self._buffer))

    def build(self) -> TextColumn:
        ends = np.frombuffer(self._ends, np.int64)
        return TextColumn(self._buffer, ends[:-1], ends[1:])


@dataclass(frozen=True)
class Category:
    """Repeating text: `codes` index `names`, and `MISSING` stands for an empty value."""

    codes: NDArray[np.int32]
    names: NDArray[Any]

    @staticmethod
    def of(texts: Iterable[str]) -> "Category":
        builder = CategoryBuilder()
        for text in texts:
            builder.append(text)
        return builder.build()

    @staticmethod
    def repeated(name: str, count: int) -> "Category":
        if not name:
            return Category.blank(count)
        return Category(np.broadcast_to(np.int32(0), count), np.array([name], TEXT))

    @staticmethod
    def blank(count: int) -> "Category":
        """Only missing values, which take no memory."""
        return Category(np.broadcast_to(np.int32(MISSING), count), np.array([], TEXT))

    def __getitem__(self, index: int) -> str:
        code = self.codes[index]
        return "" if code == MISSING else str(self.names[code])

    def counts(self) -> NDArray[np.int64]:
        """Records for each name."""
        return np.bincount(self.codes[self.codes != MISSING], minlength=len(self.names))

    def shuffled_places(self, random: np.random.Generator) -> NDArray[np.int64]:
        """Each record's place, from 0, in a random order of the records with its value."""
        order = np.lexsort((random.random(len(self.codes)), self.codes))
        in_order = self.codes[order]
        places = np.empty(len(order), np.int64)
        places[order] = np.arange(len(order)) - np.searchsorted(in_order, in_order)
        return places

    def take(self, indices: Indices) -> "Category":
        """These records, numbered again without the names that none of them has."""
        if not len(self.names):
            return Category.blank(len(indices))
        codes = self.codes[indices]
        used = Category(codes, self.names).counts() > 0
        return Category(_renumber(codes, np.cumsum(used) - 1), self.names[used])

    def renamed(self, rename: Callable[[str], str], missing: str = "") -> "Category":
        """With a new name for each name, and for missing values. Equal names merge."""
        new = Category.of([*map(rename, self.names.tolist()), missing])
        renamed = Category(new.codes[self.codes], new.names)
        return renamed.take(np.arange(len(self.codes)))

    def without(self, rows: NDArray[np.bool_]) -> "Category":
        """With these records' values missing."""
        codes = np.where(rows, np.int32(MISSING), self.codes)
        return Category(codes, self.names).take(np.arange(len(codes)))

    def has(self, names: Iterable[str]) -> NDArray[np.bool_]:
        """Which records have one of a few names. The empty name stands for a missing value."""
        wanted = np.zeros(len(self.names) + 1, bool)
        for name in names:
            wanted |= np.append(self.names == name, not name)
        return wanted[self.codes]

    def codes_beside(self, other: "Category") -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """Both columns' codes in one numbering, so that equal text has equal codes."""
        _, shared = sorted_distinct(np.concatenate([self.names, other.names]))
        ours, theirs = np.split(shared, [len(self.names)])
        return _renumber(self.codes, ours), _renumber(other.codes, theirs)

    @staticmethod
    def concatenate(columns: Sequence["Category"]) -> "Category":
        """Join columns, in which equal text is the same value."""
        names, numbers = sorted_distinct(np.concatenate([column.names for column in columns]))
        if not len(names):
            return Category.blank(sum(len(column.codes) for column in columns))
        own = np.split(numbers, np.cumsum([len(column.names) for column in columns]))
        codes = [_renumber(c.codes, n) for c, n in zip(columns, own, strict=False)]
        return Category(np.concatenate(codes), names)

    @staticmethod
    def concatenate_apart(columns: Sequence["Category"]) -> "Category":
        """Join columns, giving each one's names the prefix "1:", "2:" … so that none merge."""
        codes, names, offset = [], [], 0
        for number, column in enumerate(columns, start=1):
            codes.append(_renumber(column.codes, offset + np.arange(len(column.names))))
            names.append(np.strings.add(f"{number}:", column.names))
            offset += len(column.names)
        return Category(np.concatenate(codes), np.concatenate(names))


class CategoryBuilder:
    """Numbers names in sorted order, so that ids do not depend on the order of the records."""

    def __init__(self) -> None:
        self._codes = array("i")
        self._chunks: list[NDArray[Any]] = []
        self._chunked = 0
        # A dictionary of all names could take gigabytes. Repeats across chunks merge in `build`.
        self._recent: dict[str, int] = {}

    def append(self, name: str) -> None:
        recent = self._recent
        self._codes.append(
            recent.setdefault(name, self._chunked + len(recent)) if name else MISSING
        )
        if len(recent) == _VALUES_PER_CHUNK:
            self._flush()

    def put(self, row: int, name: str) -> None:
        """For a column that is mostly absent: the rows that were passed over are missing."""
        self._pad(row)
        self.append(name)

    def build_padded(self, count: int) -> Category:
        if not self._codes:
            return Category.blank(count)
        self._pad(count)
        return self.build()

    def _pad(self, rows: int) -> None:
        if rows > len(self._codes):
            self._codes.extend(array("i", [MISSING]) * (rows - len(self._codes)))

    def build(self) -> Category:
        self._flush()
        seen = np.concatenate(self._chunks)
        self._chunks.clear()
        names, numbers = sorted_distinct(seen)
        return Category(_renumber(np.frombuffer(self._codes, np.int32), numbers), names)

    def _flush(self) -> None:
        try:
            self._chunks.append(np.array(list(self._recent), TEXT))
        except UnicodeEncodeError as error:
            raise not_utf_8(error) from error
        self._chunked += len(self._recent)
        self._recent.clear()


def sorted_distinct(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """The distinct values, and the place of each value among them.

    `np.unique` needs more memory, and its unstable sort can crash NumPy 2.4 on `TEXT` arrays.
    """
    order = np.argsort(values, kind="stable")
    values = values[order]
    is_new = np.ones(len(values), bool)
    is_new[1:] = values[1:] != values[:-1]
    places = np.empty(len(values), np.int32)
    places[order] = np.cumsum(is_new, dtype=np.int32) - 1
    return values if is_new.all() else values[is_new], places


def _renumber(codes: Indices, numbers: Indices) -> NDArray[np.int32]:
    # The appended entry is the one that MISSING, as an index, picks.
    return np.append(numbers, MISSING).astype(np.int32)[codes]
