"""Whether `gallery upgrade` tells a worse model: python benchmarks/upgrade.py TABLE MODEL

TABLE is cattle/test.csv, and MODEL trained on other cows. A herd is enrolled by each cow's first
days, and new models train on that gallery. The next day's unknown photos are then reviewed, and the
day after is given with --on. Later days show which model really is better.
See docs/results/upgrades.md.
"""

import argparse
import json
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import nearkin
from harness import add_keep, print_row, runs_folder
from nearkin.data.catalog import Record
from nearkin.data.csv_files import write_csv
from nearkin.data.readers import read_catalog

HERD, MOST_FRESH = 26, 250


class Herd(NamedTuple):
    enrolled: list[Record]
    to_review: list[Record]
    given: list[Record]
    fresh: list[Record]
    strangers: list[Record]


def herd_of(records: list[Record], seed: int, enrolled_days: int) -> Herd:
    random = np.random.default_rng(seed)
    cows = set(random.choice(sorted({each.label for each in records}), HERD, replace=False))
    days = {cow: sorted({each.group for each in records if each.label == cow}) for cow in cows}
    parts: list[list[Record]] = [[] for _ in Herd._fields]
    for each in (records[row] for row in random.permutation(len(records))):
        if each.label in cows:
            day = days[each.label].index(each.group)
            parts[np.clip(day + 1 - enrolled_days, 0, 3)].append(each)
        else:
            parts[4].append(each)
    return Herd(*parts[:3], parts[3][:MOST_FRESH], parts[4][:MOST_FRESH])


def table_of(records: list[Record], path: Path) -> Path:
    write_csv(path, ("path", "label", "group"), ((r.path, r.label, r.group) for r in records))
    return path


def labels_given(gallery: nearkin.Gallery, records: list[Record]) -> list[str | None]:
    return [answer["label"] for answer in gallery.identify([each.path for each in records])]


def review(gallery: nearkin.Gallery, records: list[Record], folder: Path) -> None:
    answers = zip(records, labels_given(gallery, records), strict=True)
    unknown = [record for record, label in answers if label is None]
    ids = np.array(gallery.add(table_of(unknown, folder / "reviewed.csv"))["ids"])
    with gallery._backend.change("queue") as change:
        change.attach("note", ids, [json.dumps({"reviewed": time.time()}).encode()] * len(ids))


def truth(gallery: nearkin.Gallery, herd: Herd) -> tuple[float, float, float]:
    """mAP on the enrolled photos, and the shares named: of fresh photos, and of strangers'."""
    ids = np.arange(len(herd.enrolled))
    vectors, labels = gallery._backend.read(lambda view: (view.vectors(ids), view.identities(ids)))
    answers = zip(herd.fresh, labels_given(gallery, herd.fresh), strict=True)
    return (
        nearkin.retrieval_metrics(vectors, labels)["map"],
        np.mean([label == record.label for record, label in answers]),
        np.mean([label is not None for label in labels_given(gallery, herd.strangers)]),
    )


def verdict(upgraded: dict[str, Any]) -> str:
    found = upgraded["comparison"]
    if not (found and found["is_fair"]):
        return "cannot tell"
    outcome = "refuses" if found["is_worse"] else "switches"
    return f"{outcome}: {found['old']['named']:.0%} → {found['new']['named']:.0%}"


def rows(herd: Herd, model: Path, folder: Path, other: Path | None) -> Iterator[list[str]]:
    shutil.rmtree(folder / "gallery", ignore_errors=True)
    gallery = nearkin.Gallery.create(folder / "gallery", model)
    gallery.calibrate(details="off")
    gallery.add(table_of(herd.enrolled, folder / "enrolled.csv"))
    recipes = {
        "From ImageNet": {"recipe": "quick", "size": 96},
        "From MODEL": {"weights": str(model), "holdout": 0.4},
    }
    runs = {other.name: other} if other else {name: folder / name for name in recipes}
    unreviewed = {}
    for name, run in runs.items():
        if not other:
            nearkin.train(gallery, run, **recipes[name])
        unreviewed[name] = gallery.upgrade(run, dry_run=True)
    review(gallery, herd.to_review, folder)
    old, table = truth(gallery, herd), table_of(herd.given, folder / "given.csv")
    for name, run in runs.items():
        given = gallery.upgrade(run, on=table, dry_run=True)
        reviewed = gallery.upgrade(run, force=True)
        new = truth(gallery, herd)
        shares = (f"{before:.1%} → {after:.1%}" for before, after in zip(old, new, strict=True))
        verdicts = map(verdict, (unreviewed[name], reviewed, given))
        yield [name, gallery.info()["threshold_basis"], *shares, *verdicts]
        gallery.undo()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--herds", type=int, nargs="+", default=[1])
    parser.add_argument("--days", type=int, default=2, help="How many are enrolled.")
    parser.add_argument("--to", type=Path, help="A model to move to, in the place of training.")
    add_keep(parser)
    arguments = parser.parse_args()
    root = arguments.table.parent.resolve()
    records = [r._replace(path=str(root / r.path)) for r in read_catalog(arguments.table)]
    figures = "mAP on the enrolled photos", "Fresh photos named", "Strangers named"
    print_row("Herd", "New model", "Basis", *figures, "Before review", "After review", "With --on")
    with runs_folder(arguments.keep) as kept:
        for seed in arguments.herds:
            (folder := kept / f"{seed}-{arguments.days}").mkdir(exist_ok=True)
            herd = herd_of(records, seed, arguments.days)
            for row in rows(herd, arguments.model, folder, arguments.to):
                print_row(seed, *row)


if __name__ == "__main__":
    main()
