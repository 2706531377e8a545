"""A catalog and an identity sampler over ten million images: python benchmarks/large_data.py"""

import tempfile
from pathlib import Path

import numpy as np

from harness import isolated, peak_gb, print_row, timed

IMAGES, IDENTITIES = 10_000_000, 1_000_000


def read_table(table: Path) -> tuple[float, float]:
    from nearkin.data.readers import read_catalog

    return timed(read_catalog, table)[1], peak_gb()


def first_batch() -> tuple[float, float, float]:
    from nearkin import IdentitySampler

    labels = np.random.default_rng(0).integers(IDENTITIES, size=IMAGES)
    sort_seconds = timed(np.argsort, labels)[1]
    seconds = timed(lambda: next(iter(IdentitySampler(labels, 256, 4, seed=0))))[1]
    return seconds, seconds / sort_seconds, peak_gb()


def main() -> None:
    print_row("10M images", "Seconds", "Peak GB")
    for classes in (IDENTITIES, IMAGES):
        with tempfile.TemporaryDirectory() as folder:
            table = Path(folder) / "table.csv"
            with table.open("w") as file:
                file.write("path,label,camera\n")
                for index in range(IMAGES):
                    label = f"product-{index * 7919 % classes:08d}"
                    file.write(f"{label}/photo-{index:08d}.jpg,{label},{index % 6}\n")
            seconds, peak = isolated(read_table, table)
        print_row(f"Catalog from CSV, {classes:,} classes", f"{seconds:.0f}", f"{peak:.2f}")
    seconds, ratio, peak = isolated(first_batch)
    print_row(
        "Identity sampler's first batch", f"{seconds:.2f} ({ratio:.1f} argsorts)", f"{peak:.2f}"
    )


if __name__ == "__main__":
    main()
