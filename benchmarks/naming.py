"""How many known photos a gallery names, and how many strangers. See docs/results/naming.md.

    python benchmarks/naming.py herds|faults|trained DATA/cattle/test.csv MODEL…
    python benchmarks/naming.py products DATA/grocery/test MODEL…

Each MODEL trained on other identities. To choose a design, give a table of training identities
that the models left out.
"""

import argparse
import logging
import shlex
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from remembering import forget_matches, remember_work

import nearkin
from harness import print_row
from nearkin.cli import main as run_command
from nearkin.data.catalog import Record
from nearkin.data.readers import read_catalog
from nearkin.data.readers.tables import write_table

RATES = (0.01, 0.05)
RESNET = "--backbone resnet18.a1_in1k --size 96 --epochs 6"
FILTERED_HERDS = 5
KNOWN_COWS, KNOWN_PRODUCTS = 26 / 41, 24 / 40
SIGHTING = 5
WRONG_SHARE = 0.02

Photos = list[Record]


class Split(NamedTuple):
    enrolled: Photos
    known: Photos
    strangers: Photos


class Bench:
    """Makes galleries, asks them, and keeps a row of shares for each split."""

    def __init__(self, folder: Path) -> None:
        self.rows: dict[str, list[list[float]]] = defaultdict(list)
        self._places = (folder / str(number) for number in count())

    def place(self, suffix: str = "") -> Path:
        return next(self._places).with_suffix(suffix)

    def table(self, photos: Photos) -> Path:
        write_table(path := self.place(".csv"), photos, ("path", "label", "group"))
        return path

    def enrol(self, model: Path, photos: Photos) -> nearkin.Gallery:
        gallery = nearkin.Gallery.create(self.place(), model)
        gallery.add(self.table(photos))
        return gallery

    def ask(self, name: str, gallery: nearkin.Gallery, split: Split, **options) -> None:
        known, strangers = (gallery.identify(self.table(p), k=1, **options) for p in split[1:])
        self.note(name, gallery, split.known, known, strangers)

    def note(self, name: str, gallery, photos: Photos, known: list, strangers: list) -> None:
        """One gallery serves both rates, as a photo is named from a confidence of 1 − the rate."""
        is_right = [
            a["candidates"][0]["label"] == p.label for a, p in zip(known, photos, strict=True)
        ]
        own, others = (np.array(list(map(confidence_of, each))) for each in (known, strangers))
        own = np.where(is_right, own, -1)
        info = gallery.info()
        row = [np.mean(is_right), info["details_count"], np.float64(info["named_right"])]
        for rate in RATES:
            exact = np.quantile(others, 1 - rate, method="higher")
            row += [np.mean(own >= 1 - rate), np.mean(own > exact), np.mean(others >= 1 - rate)]
        self.rows[name].append(row)
        print(name, np.round(row, 3), file=sys.stderr, flush=True)

    def print_rows(self) -> None:
        each_rate = ("named", "at the strangers' own bar", "strangers (worst)")
        headers = [f"{rate:.0%}: {what}" for rate in RATES for what in each_rate]
        print_row("Check", "Galleries", "Right first", "With details", "Expected", *headers)
        for name, rows in self.rows.items():
            cells = [f"{share:.1%}" for share in np.mean(rows, 0)]
            for column in (5, 8):
                cells[column] += f" ({np.max(rows, 0)[column]:.1%})"
            print_row(name, len(rows), *cells)


def confidence_of(answer: dict) -> float:
    """A gallery that only guesses gives none, so then both rates are its default."""
    return (
        float(answer["label"] is not None) if answer["confidence"] is None else answer["confidence"]
    )


def read_photos(data: Path) -> Photos:
    root = data.resolve() if data.is_dir() else data.resolve().parent
    return [record._replace(path=str(root / record.path)) for record in read_catalog(data)]


def cow_herds(photos: Photos) -> Iterator[Split]:
    """A herd without each cow's last day, those last days, and the other cows."""
    last = {p.label: p.group for p in sorted(photos, key=lambda p: (p.label, p.group))}
    for seed in range(20):
        cows = np.random.default_rng(seed).choice(list(last), round(KNOWN_COWS * len(last)), False)
        own = [p for p in photos if p.label in cows]
        yield Split(
            [p for p in own if p.group != last[p.label]],
            [p for p in own if p.group == last[p.label]],
            [p for p in photos if p.label not in cows],
        )
        forget_matches()


def product_sets(photos: Photos, each: int) -> Iterator[Split]:
    """Some `train_*` files of some products, their `test_*` files, and those of the others."""
    labels = sorted({p.label for p in photos})
    stock, asked = (
        [p for p in photos if Path(p.path).name.startswith(s)] for s in ("train_", "test_")
    )
    for seed in range(10):
        random = np.random.default_rng(seed)
        products = random.choice(labels, round(KNOWN_PRODUCTS * len(labels)), False)
        shelves = ([p for p in stock if p.label == label] for label in products)
        yield Split(
            [shelf[place] for shelf in shelves for place in random.permutation(len(shelf))[:each]],
            [p for p in asked if p.label in products],
            [p for p in asked if p.label not in products],
        )
        forget_matches()


def in_sightings(photos: Photos) -> Photos:
    """Up to five photos of one cow on one day share a group."""
    seen: dict[tuple[str, str], Iterator[int]] = defaultdict(count)
    return [
        p._replace(group=f"{p.label} on {p.group}, part {next(seen[p.label, p.group]) // SIGHTING}")
        for p in photos
    ]


def herds(bench: Bench, photos: Photos, models: Sequence[Path], splits: int, flags: str) -> None:
    loaded = {model: nearkin.load(model) for model in models}
    for number, split in enumerate(islice(cow_herds(photos), splits)):
        cows = np.random.default_rng(number).permutation(sorted({p.label for p in split.enrolled}))
        for model in models:
            gallery = bench.enrol(model, split.enrolled)
            bench.ask(model.name, gallery, split)
            sightings = Split(split.enrolled, *map(in_sightings, split[1:]))
            bench.ask(f"{model.name}, together", gallery, sightings, together=True)
            vectors = [loaded[model].embed([p.path for p in each]) for each in split[1:]]
            bench.note(
                f"{model.name}, vectors",
                gallery,
                split.known,
                *map(gallery.identify_vectors, vectors),
            )
            for kept in (1, 3, len(cows) // 2) if number < FILTERED_HERDS else ():
                labels = cows[:kept].tolist()
                part = split._replace(known=[p for p in split.known if p.label in labels])
                bench.ask(
                    f"{model.name}, filtered to {kept}", gallery, part, where={"label": labels}
                )


def faults(bench: Bench, photos: Photos, models: Sequence[Path], splits: int, flags: str) -> None:
    for number, split in enumerate(islice(cow_herds(photos), splits)):
        random, enrolled = np.random.default_rng(number), split.enrolled
        cows = sorted({p.label for p in enrolled})
        rows = random.permutation(len(enrolled))[: round(WRONG_SHARE * len(enrolled))]
        wrong = {
            row: enrolled[row]._replace(
                label=str(random.choice([c for c in cows if c != enrolled[row].label]))
            )
            for row in rows
        }
        copies = [
            photo._replace(path=str(bench.place(".jpg"))) for photo in islice(wrong.values(), 3)
        ]
        for row, copy in zip(wrong, copies, strict=False):
            Image.open(enrolled[row].path).save(copy.path, quality=85)
        for model in models:
            bench.ask(f"{model.name}, clean", bench.enrol(model, enrolled), split)
            spoilt = [wrong.get(row, photo) for row, photo in enumerate(enrolled)]
            for name, given, culprits in (
                ("2% of labels wrong", spoilt, wrong.values()),
                ("three copies", enrolled + copies, copies),
            ):
                gallery = bench.enrol(model, given)
                bench.ask(f"{model.name}, {name}", gallery, split)
                listed = {each["path"] for each in gallery.check()["suspects"]}
                found = sum(photo.path in listed for photo in culprits)
                others = len(listed) - found
                print(f"{model.name}, {name}: {found} of {len(culprits)} listed, and {others} more")
            former_stranger(bench, model, split)


def former_stranger(bench: Bench, model: Path, split: Split) -> None:
    """Two thirds of the strangers are given, and then one of those is enrolled under a new name."""
    cows = sorted({p.label for p in split.strangers})
    given = [p for p in split.strangers if p.label not in cows[::3]]
    others = split._replace(strangers=[p for p in split.strangers if p.label in cows[::3]])
    gallery = bench.enrol(model, split.enrolled)
    gallery.calibrate(bench.table(given))
    bench.ask(f"{model.name}, given strangers", gallery, others)
    gallery.add(bench.table([p._replace(label="new") for p in given if p.label == cows[1]]))
    gallery.calibrate()
    bench.ask(f"{model.name}, one of them enrolled", gallery, others)


def trained(bench: Bench, photos: Photos, models: Sequence[Path], splits: int, flags: str) -> None:
    """The first herd, with each MODEL and with one that `train FLAGS` makes from its photos."""
    split = next(cow_herds(photos))
    runs = {"trained on the herd": "", "the same with --holdout 0": "--holdout 0"}
    for model in models:
        bench.ask(model.name, bench.enrol(model, split.enrolled), split)
    for name, own in runs.items():
        run = bench.place()
        run_command(
            [
                "train",
                str(bench.table(split.enrolled)),
                "--out",
                str(run),
                *shlex.split(f"{flags} {own}"),
            ]
        )
        gallery = bench.enrol(run, split.enrolled)
        bench.ask(f"{name} ({gallery.info()['threshold_basis']})", gallery, split)


def products(bench: Bench, photos: Photos, models: Sequence[Path], splits: int, flags: str) -> None:
    for model in models:
        for each in (5, 1, 15):
            for split in islice(product_sets(photos, each), splits):
                gallery = bench.enrol(model, split.enrolled)
                bench.ask(f"{model.name}, {each} a product", gallery, split)
                if each == 5:
                    gallery.calibrate(details="off")
                    bench.ask(f"{model.name}, 5, --details off", gallery, split)


CHECKS = {check.__name__: check for check in (herds, faults, trained, products)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=CHECKS)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--splits", type=int, default=20, help="at most so many herds or sets")
    parser.add_argument("--flags", default=RESNET, help="of `nearkin train`, for `trained`")
    arguments = parser.parse_args()
    logging.getLogger("nearkin").setLevel(logging.WARNING)
    remember_work()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        photos = read_photos(arguments.data)
        CHECKS[arguments.check](bench, photos, arguments.models, arguments.splits, arguments.flags)
        bench.print_rows()


if __name__ == "__main__":
    main()
