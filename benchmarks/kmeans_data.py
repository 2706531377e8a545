"""The sets that the k-means benchmarks use."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

import nearkin
from fashion import read_fashion


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def resnet_features(images: Iterable[Image.Image | Path]) -> np.ndarray:
    """Through pretrained ResNet-18 at 64 px, centred and unit: (images, 512)."""
    vectors = nearkin.load("timm:resnet18.a1_in1k", size=64).embed(images)
    return unit(vectors - vectors.mean(0))


def fashion_features(folder: Path, cache: Path) -> np.ndarray:
    if not cache.exists():
        images = np.concatenate([read_fashion(folder, part).images for part in ("train", "t10k")])
        np.save(cache, resnet_features(map(Image.fromarray, images)))
    return np.load(cache)


def fill_with_identities(out: np.ndarray, identities: int) -> np.ndarray:
    """Unit points around overlapping identities, a hundred of which share each group."""
    random, dim = np.random.default_rng(0), out.shape[1]
    groups = random.standard_normal((identities // 100, dim), np.float32)
    centers = 0.7 * groups[random.integers(len(groups), size=identities)]
    centers += random.standard_normal(centers.shape, np.float32)
    rotation = np.linalg.qr(random.standard_normal((dim, dim)))[0]
    mixing = (np.arange(1, dim + 1)[:, None] ** -0.3 * rotation).astype(np.float32)
    for start in range(0, len(out), 100_000):
        part = out[start : start + 100_000]
        noise = 0.8 * random.standard_normal(part.shape, np.float32)
        part[:] = unit((centers[random.integers(identities, size=len(part))] + noise) @ mixing)
    return out
