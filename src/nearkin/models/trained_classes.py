"""Which classes a model and its ancestors trained on, in two bytes a class."""

import base64
import hashlib
import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BITS_PER_CLASS = 12  # 16 in base64
_FEWEST_BYTES = 1536  # so that a small filter is almost never wrong
_HASHES = 8
_DOMAIN_PREFIX = re.compile(r"^\d+:")  # which several DATA arguments give their labels


@dataclass(frozen=True)
class TrainedClasses:
    """Bloom filters of class names, one for each run that added some. No name can be read back.

    A name that was added is always found. Of other names, `mistake_rate` are found too.

    Attributes:
        is_complete: False if an ancestor was saved before models recorded their classes.
        reviewed_until: if they trained on a gallery, when the last of its photos was reviewed. It
            stays out of the repr, which galleries have stored digests of.
    """

    filters: tuple[bytes, ...] = ()
    is_complete: bool = True
    reviewed_until: float | None = field(default=None, repr=False)

    def including(self, names: Iterable[str]) -> "TrainedClasses":
        hashes = _hash(names)
        hashes = hashes[~self._find(hashes)]
        if not len(hashes):
            return self
        size = max(_FEWEST_BYTES, len(hashes) * _BITS_PER_CLASS // 8)
        bits = np.zeros(8 * size, bool)
        for number in range(_HASHES):
            bits[_places(hashes, number, len(bits))] = True
        return replace(self, filters=(*self.filters, np.packbits(bits).tobytes()))

    def joined(self, other: "TrainedClasses") -> "TrainedClasses":
        filters = tuple(dict.fromkeys([*self.filters, *other.filters]))
        joined = replace(self, filters=filters, is_complete=self.is_complete and other.is_complete)
        return joined.having_seen(other.reviewed_until)

    def having_seen(self, reviewed_until: float | None) -> "TrainedClasses":
        if reviewed_until is None:
            return self
        return replace(self, reviewed_until=max(reviewed_until, self.reviewed_until or 0))

    def contains(self, names: Iterable[str]) -> NDArray[np.bool_]:
        return self._find(_hash(names))

    def among(self, names: Sequence[str] | NDArray[Any]) -> NDArray[np.bool_]:
        """`contains`, except that so few finds as mistakes would explain count as none."""
        if not self.filters:  # hashing millions of names takes seconds
            return np.zeros(len(names), bool)
        found = self.contains(names)
        expected = self.mistake_rate * len(names)
        return found if found.sum() > expected + 5 * math.sqrt(expected) else np.zeros_like(found)

    @property
    def mistake_rate(self) -> float:
        return sum(float(_bits_of(each).mean()) ** _HASHES for each in self.filters)

    def as_json(self) -> dict[str, Any]:
        filters = [base64.b64encode(each).decode() for each in self.filters]
        until = {} if self.reviewed_until is None else {"reviewed_until": self.reviewed_until}
        return {"filters": filters, "is_complete": self.is_complete, **until}

    @staticmethod
    def from_json(values: dict[str, Any]) -> "TrainedClasses":
        filters = tuple(map(base64.b64decode, values["filters"]))
        return TrainedClasses(filters, values["is_complete"], values.get("reviewed_until"))

    @staticmethod
    def of_checkpoint(folder: Path) -> "TrainedClasses":
        """The classes of a checkpoint's head. What its ancestors trained on is not known."""
        with (folder / "classes.jsonl").open(encoding="utf-8") as lines:
            return UNKNOWN.including(map(json.loads, lines))

    def _find(self, hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
        found = np.zeros(len(hashes), bool)
        for bits in map(_bits_of, self.filters):
            probes = [bits[_places(hashes, number, len(bits))] for number in range(_HASHES)]
            found |= np.logical_and.reduce(probes)
        return found


NONE = TrainedClasses()
UNKNOWN = TrainedClasses(is_complete=False)


def _hash(names: Iterable[str]) -> NDArray[np.uint64]:
    """(names, 2)."""
    digests = bytearray()
    for name in names:
        plain = _DOMAIN_PREFIX.sub("", name) if ":" in name else name
        digests += hashlib.blake2b(plain.encode(), digest_size=16).digest()
    return np.frombuffer(digests, "<u8").reshape(-1, 2)


def _places(hashes: NDArray[np.uint64], number: int, bits: int) -> NDArray[np.uint64]:
    """Two hashes stand in for many (Kirsch and Mitzenmacher, 2006). The product may wrap."""
    places: NDArray[np.uint64] = (hashes[:, 0] + np.uint64(number) * hashes[:, 1]) % np.uint64(bits)
    return places


def _bits_of(packed: bytes) -> NDArray[np.bool_]:
    return np.unpackbits(np.frombuffer(packed, np.uint8)).view(bool)
