"""Fashion-MNIST, from the files that Debian's dataset-fashion-mnist installs."""

import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np

FOLDER = Path("/usr/share/datasets/fashion-mnist")
SIDE = 28


class Labelled(NamedTuple):
    images: np.ndarray  # uint8 (n, 28, 28)
    labels: np.ndarray

    def part(self, rows: slice) -> "Labelled":
        return Labelled(self.images[rows], self.labels[rows])


def read_fashion(folder: Path, part: str) -> Labelled:
    """`part` is "train" or "t10k"."""
    images, labels = (
        np.frombuffer(gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8)
        for name in ("images-idx3", "labels-idx1")
    )
    return Labelled(images[16:].reshape(-1, SIDE, SIDE).copy(), labels[8:].astype(np.int64))
