"""What `audit` finds, and what it costs: python benchmarks/audit.py PART MODEL DATA

labels:  5% of DATA's labels are moved, and 5 of its classes are split in two.
copies:  resized and recompressed copies of 200 of its images are planted.
scale:   15,000 and 150,000 images, as in `labels`. Turned versions of its classes make up the
         number. The larger set is also audited with exact neighbours.
"""

import csv
import sys
import tempfile
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

import numpy as np
from PIL import Image

import nearkin
from harness import isolated, peak_gb, print_hardware, print_row, timed
from nearkin.clustering import neighbor_graph
from nearkin.data.catalog import Record
from nearkin.data.readers import read_catalog
from nearkin.data.readers.tables import write_table

MOVED, SPLIT, PLANTED = 0.05, 5, 200
SMALL, LARGE, TURN_DEGREES = 15_000, 150_000, 30


def findings(model: str, records: list[Record], folder: Path) -> dict[str, list[dict[str, str]]]:
    write_table(folder / "table.csv", records)
    counts = nearkin.audit(model, folder / "table.csv", folder / "audit")["counts"]
    with (folder / "audit/findings.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return {kind: [row for row in rows if row["kind"] == kind] for kind in counts}


def spoiled(
    records: list[Record], seed: int
) -> tuple[list[Record], dict[str, str], list[set[str]]]:
    """The records, the moved images' true labels, and the split classes' two names."""
    random, records = np.random.default_rng(seed), list(records)
    names, moved = sorted({record.label for record in records}), {}
    split = random.choice(names, SPLIT, replace=False).tolist()
    for name in split:
        rows = [row for row, record in enumerate(records) if record.label == name]
        for row in random.permutation(rows)[: len(rows) // 2]:
            records[row] = records[row]._replace(label=f"{name} again")
    for row in random.choice(len(records), round(MOVED * len(records)), replace=False):
        path, label = records[row][:2]
        moved[path] = label
        others = [name for name in names if name != label.removesuffix(" again")]
        records[row] = Record(path, str(random.choice(others)))
    return records, moved, [{name, f"{name} again"} for name in split]


def labels(model: str, records: list[Record], folder: Path) -> None:
    records, moved, split = spoiled(records, 0)
    found = findings(model, records, folder)
    right = [row for row in found["mislabelled"] if row["path"] in moved]
    first_ten = [{row["path"], row["other"]} for row in found["same_identity"][:10]]
    print_row("Precision", "Recall", "Likelier label right", "Splits in the first 10", "Duplicates")
    print_row(
        f"{len(right) / len(found['mislabelled']):.1%}",
        f"{len(right) / len(moved):.1%}",
        f"{np.mean([row['other'] == moved[row['path']] for row in right]):.1%}",
        f"{sum(pair in first_ten for pair in split)} of {SPLIT}",
        len(found["duplicate"]),
    )


def copies(model: str, records: list[Record], folder: Path) -> None:
    random, planted = np.random.default_rng(0), []
    for number, row in enumerate(random.choice(len(records), PLANTED, replace=False)):
        with Image.open(records[row].path) as image:
            scale, quality = random.uniform(0.4, 1.5), int(random.integers(30, 90))
            copy = image.convert("RGB").resize([round(side * scale) for side in image.size])
        copy.save(file := folder / f"{number}.jpg", quality=quality)
        planted.append({str(file), records[row].path})
        records.append(records[row]._replace(path=str(file)))
    found = findings(model, records, folder)
    pairs = [{row["path"], row["other"]} for row in found["duplicate"]]
    hits = sum(pair in pairs for pair in planted)
    print_row("Planted copies found", "Other pairs", "Labels doubted")
    print_row(f"{hits / PLANTED:.1%}", len(pairs) - hits, len(found["mislabelled"]))


def with_turned(records: list[Record], folder: Path) -> Iterator[Record]:
    yield from records
    for degrees in count(TURN_DEGREES, TURN_DEGREES):
        for number, record in enumerate(records):
            file = folder / f"{degrees}-{number}.png"
            with Image.open(record.path) as image:
                image.rotate(degrees, fillcolor="white").save(file)
            yield Record(str(file), f"{record.label} {degrees}")


def measure(
    model: str, records: list[Record], folder: Path, is_exact: bool
) -> tuple[set[tuple[str, str]], float, float]:
    """Each finding's kind and subject, the seconds, and the peak GB."""
    if is_exact:
        neighbor_graph.MOST_EXACT = len(records)
    found, seconds = timed(findings, model, records, folder)
    return {(kind, row["path"]) for kind in found for row in found[kind]}, seconds, peak_gb()


def scale(model: str, records: list[Record], folder: Path) -> None:
    grown = list(islice(with_turned(records, folder), LARGE))
    print_row("Images", "Neighbours", "Findings", "Seconds", "Peak GB")
    results = []
    for size, is_exact in ((SMALL, False), (LARGE, False), (LARGE, True)):
        listed = spoiled(grown[:size], 0)[0]
        found, seconds, peak = isolated(measure, model, listed, folder, is_exact)
        kind = "exact" if is_exact else "default"
        print_row(f"{size:,}", kind, f"{len(found):,}", f"{seconds:.0f}", f"{peak:.2f}")
        results.append(found)
    _, default, exact = results
    print(f"It makes {len(default & exact) / len(exact):.1%} of the exact audit's findings.")


if __name__ == "__main__":
    part, model_name, data = sys.argv[1:]
    print_hardware()
    catalog = read_catalog(data)
    given = [r._replace(path=str((catalog.root / r.path).resolve())) for r in catalog]
    with tempfile.TemporaryDirectory() as scratch:
        {"labels": labels, "copies": copies, "scale": scale}[part](model_name, given, Path(scratch))
