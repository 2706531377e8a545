"""One search of a million-row embed folder: python benchmarks/large_search.py [WIDTH]

The model is open already, so the time is the folder's. Its files are in the system's cache.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import nearkin
from harness import median_seconds, print_hardware, print_row
from kmeans_data import unit
from nearkin.data.catalog import Catalog, Record
from nearkin.embedding.folder import write_embed_folder

ROWS, BATCH = 1_000_000, 10_000


def main(width: int, folder: Path) -> None:
    model = nearkin.load("timm:resnet18.a1_in1k", size=32)
    random = np.random.default_rng(0)
    records = (Record(f"class-{row // 20}/{row}.jpg", f"class-{row // 20}") for row in range(ROWS))
    batch = unit(random.standard_normal((BATCH, width), np.float32))
    batches = [batch] * (ROWS // BATCH)
    write_embed_folder(folder, Catalog.of_files(folder, records), batches, width, model.space_id)
    photo = random.integers(256, size=(32, 32, 3), dtype=np.uint8)
    searching = median_seconds(lambda: nearkin.search(model, folder, photo, k=10))
    floor = median_seconds(lambda: np.load(folder / "embeddings.npy") @ batch[0])
    print_row("Width", "search, seconds", "np.load and one product", "Ratio")
    print_row(width, f"{searching:.2f}", f"{floor:.2f}", f"{searching / floor:.2f}")


if __name__ == "__main__":
    print_hardware()
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if sys.argv[1:] else 512, Path(scratch, "vectors"))
