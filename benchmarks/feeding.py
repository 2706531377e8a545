"""How fast images reach training: python benchmarks/feeding.py PHOTOS loader|cache|shards…

PHOTOS is a folder with JPEG files somewhere in it, which are resized for each check. `loader` also
runs under `torchrun --nproc-per-node 1`. See docs/results/training.md.
"""

import argparse
import io
import os
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from PIL import Image

from harness import isolated, print_hardware, print_row, timed
from nearkin.data.images.loading import ImageCache, default_workers, loading_with
from nearkin.data.images.prefetching import prefetched
from nearkin.data.readers import read_catalog
from nearkin.data.readers.options import ReadOptions
from nearkin.data.training_sets import read_training_sets

SIZE, BATCH, IMAGES = (224, 224), 128, 4096
SHARDS, IMAGES_PER_SHARD = 100, 10_000


def write_photos(photos: list[Path], folder: Path, size: tuple[int, int], count: int) -> list[Path]:
    """With a sensor's noise, without which an enlarged photo would be quick to decode."""
    folder.mkdir()
    noise = np.random.default_rng(0).normal(0, 3, (*size[::-1], 3)).astype(np.float32)
    for number, photo in enumerate(photos[:count]):
        pixels = np.asarray(Image.open(photo).convert("RGB").resize(size)) + noise
        image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        image.save(folder / f"{number}.jpg", quality=90)
    files = [folder / f"{number}.jpg" for number in range(IMAGES)]
    for original, twin in zip(cycle(files[:count]), files[count:]):
        twin.hardlink_to(original)
    return files


class Photos(torch.utils.data.Dataset):
    """Bytes, as nearkin's loader gives. Converting them to floats would only slow it."""

    def __init__(self, files: list[Path]) -> None:
        self.files = files

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> torch.Tensor:
        image = Image.open(self.files[index]).convert("RGB")
        return torch.from_numpy(np.array(image.resize(SIZE, Image.Resampling.BILINEAR)))


def ours(folder: Path, count: int = IMAGES) -> Callable[[], Iterable[Any]]:
    images = ImageCache.of(read_catalog(folder), SIZE, None, 0)
    batches = np.arange(count).reshape(-1, BATCH).tolist()
    return lambda: prefetched(images.read, batches, default_workers())


def epoch(batches: Callable[[], Iterable[Any]], count: int = IMAGES) -> tuple[float, float]:
    """Images a second, and this process's CPU milliseconds for each."""
    started = time.process_time()
    seconds = timed(lambda: sum(1 for _ in batches()))[1]
    return count / seconds, 1000 * (time.process_time() - started) / count


def loader(photos: list[Path], folder: Path) -> None:
    files = write_photos(photos, folder / "photos", (500, 375), 256)
    theirs = torch.utils.data.DataLoader(
        Photos(files), BATCH, num_workers=2, persistent_workers=True
    )
    loaders = {"nearkin": ours(folder / "photos"), "DataLoader, two workers": lambda: theirs}
    turns = [[epoch(each) for each in loaders.values()] for _ in range(4)][1:]
    print_row("Loader", "Images a second", "Milliseconds an image in this process")
    for name, epochs in zip(loaders, zip(*turns, strict=True), strict=True):
        speed, own = map(median, zip(*epochs, strict=True))
        print_row(name, f"{speed:,.0f}", f"{own:.3f}")


def cache(photos: list[Path], folder: Path) -> None:
    print_row("Photos", "Decoded a second", "From the disk cache", "Ratio")
    for size, distinct, count in (((500, 375), 256, IMAGES), ((4000, 3000), 8, 2 * BATCH)):
        write_photos(photos, data := folder / str(size[0]), size, distinct)
        decoding = ours(data, count)
        with loading_with(None, folder / "cache"):
            cached = ours(data, count)
        epoch(cached, count)
        decoded = epoch(decoding, count)[0]
        read = median(epoch(cached, count)[0] for _ in range(5))
        print_row(
            "{} × {}".format(*size), f"{decoded:,.0f}", f"{read:,.0f}", f"{read / decoded:.1f}"
        )


def start_on(shards: Path) -> float:
    """Seconds for what a run does with its data before training."""
    return timed(read_training_sets, [shards], ReadOptions())[1]


def shards(photos: list[Path], folder: Path) -> None:
    small = io.BytesIO()
    Image.open(photos[0]).resize((16, 16)).save(small, "jpeg", quality=50)
    (data := folder / "shards").mkdir()
    for shard in range(SHARDS):
        with (data / f"shard-{shard:05}.tar").open("wb") as file:
            for number in range(shard * IMAGES_PER_SHARD, (shard + 1) * IMAGES_PER_SHARD):
                file.write(tar_member(f"{number:07}.jpg", small.getvalue()))
                file.write(tar_member(f"{number:07}.cls", str(number // 20).encode()))
            file.write(bytes(2 * tarfile.BLOCKSIZE))
    os.environ["NEARKIN_CACHE"] = str(folder / "kept")
    first, second = (isolated(start_on, data) for _ in range(2))
    print_row("First start, seconds", "Second start", "Ratio")
    print_row(f"{first:.1f}", f"{second:.2f}", f"{first / second:.0f}")


def tar_member(name: str, content: bytes) -> bytes:
    header = tarfile.TarInfo(name)
    header.size = len(content)
    return header.tobuf(tarfile.USTAR_FORMAT) + content + bytes(-len(content) % tarfile.BLOCKSIZE)


if __name__ == "__main__":
    checks = {check.__name__: check for check in (loader, cache, shards)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("checks", nargs="+", choices=checks)
    given = parser.parse_args()
    print_hardware()
    for name in given.checks:
        with tempfile.TemporaryDirectory() as scratch:
            checks[name](sorted(given.photos.rglob("*.jpg")), Path(scratch))
