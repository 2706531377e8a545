"""Random numbers that depend on a key alone, never on a rank, a worker or earlier draws."""

import hashlib

import numpy as np
from numpy.typing import NDArray


def derive_seed(*key: int | str) -> int:
    """A 63-bit seed that is unrelated to that of any other key."""
    text = "\0".join(str(part) for part in key)
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little") >> 1


def generator(*key: int | str) -> np.random.Generator:
    """A private generator for the key."""
    return np.random.Generator(np.random.PCG64(derive_seed(*key)))


def uniform_at(positions: range, *key: int | str) -> NDArray[np.float64]:
    """A stretch of the key's endless stream of uniform numbers, at the cost of that stretch."""
    stream = np.random.PCG64(derive_seed(*key))
    stream.advance(positions.start)  # one state step per double
    return np.random.Generator(stream).random(len(positions))
