"""The CPU time of a query whose details are matched. See docs/results/naming.md.

    python benchmarks/naming_speed.py DATA MODEL [--padded]

DATA holds nyala/, and for --padded also grocery/, cattle/ and omniglot/. Without --padded it uses
only what every release has, so an earlier one can be timed by putting it on PYTHONPATH.
"""

import argparse
import csv
import tempfile
import time
from itertools import chain, islice
from pathlib import Path
from statistics import median

import nearkin

PADDED_TO = 15_000
QUERIES = 40


def query_ms(gallery: nearkin.Gallery, photos: list[Path]) -> float:
    """From a file to its answer, one at a time. The first builds or reads the index."""
    times = []
    for photo in photos:
        started = time.process_time()
        gallery.identify(photo, match_details=True)
        times.append(time.process_time() - started)
    return 1000 * median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--padded", action="store_true")
    arguments = parser.parse_args()
    root = arguments.data.resolve()
    with (root / "nyala/query.csv").open() as table:
        photos = [root / "nyala" / row["path"] for row in csv.DictReader(table)][::10][:QUERIES]
    with tempfile.TemporaryDirectory() as folder:
        gallery = nearkin.Gallery.create(Path(folder, "herd"), arguments.model)
        gallery.add(root / "nyala/gallery.csv")
        print(f"Among {len(gallery):,}: {query_ms(gallery, photos):.0f} ms.", flush=True)
        if arguments.padded:
            patterns = ("grocery/*/*/*.jpg", "cattle/images/**/*.jpg", "omniglot/train/**/*.png")
            files = chain.from_iterable(sorted(root.glob(each)) for each in patterns)
            others = list(islice(files, PADDED_TO - len(gallery)))
            gallery.add(others, [str(file.parent.relative_to(root)) for file in others])
            print(f"Among {len(gallery):,}: {query_ms(gallery, photos):.0f} ms.")


if __name__ == "__main__":
    main()
