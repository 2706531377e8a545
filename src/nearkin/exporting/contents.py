"""What an exported file turns out to hold. These can be read without importing onnx."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FileMeasurement:
    bytes: int
    zipped_bytes: int
    images_per_second: float


@dataclass(frozen=True)
class StoredLayer:
    """`bits` are for each weight, `values` the most in a codebook, and `zeros` a share."""

    name: str
    weights: int
    bits: float
    values: int
    zeros: float
