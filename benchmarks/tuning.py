"""Settings compared on held-out classes: python benchmarks/tuning.py DATA SET FLAGS… [-- FLAGS]

Each FLAGS is one quoted run of `nearkin train`, and those after `--` go to all of them. SET's
training part is divided as a run would divide it, so its test part stays unseen.
See docs/results/accuracy.md.
"""

import argparse
import sys
import time
from pathlib import Path

import nearkin
from accuracy import PARTS
from harness import add_keep, print_hardware, print_row, runs_folder
from nearkin.cli import main as run_command
from nearkin.data.catalog import Catalog
from nearkin.data.holdout import default_holdout, hold_out
from nearkin.data.readers import read_catalog
from nearkin.data.readers.tables import write_table
from nearkin.evaluation.grouping import with_groups
from quality import score


def divide(data: Path, table: Path) -> Catalog:
    """Write the classes that train into the table, and return the others."""
    (catalog,) = with_groups(read_catalog(data))
    split = hold_out(catalog, default_holdout(catalog), seed=0)
    root = data.resolve() if data.is_dir() else data.resolve().parent
    write_table(table, (each._replace(path=str(root / each.path)) for each in split.training))
    return split.validation


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("set", choices=PARTS)
    add_keep(parser)
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    given, runs = parser.parse_known_args(sys.argv[1:end])
    print_hardware()
    print_row("Flags", "Held-out Recall@1 / mAP", "CPU seconds")
    with runs_folder(given.keep) as folder:
        table = folder / f"{given.set}.csv"
        held_out = divide(given.data / PARTS[given.set][0], table)
        for flags in runs:
            run = folder / "_".join([given.set, *flags.split()])
            command = ["train", str(table), "--out", str(run), "--holdout", "0"]
            started = time.process_time()
            if status := run_command([*command, *sys.argv[end + 1 :], *flags.split()]):
                sys.exit(status)
            seconds = round(time.process_time() - started)
            vectors = nearkin.load(run).embed(map(held_out.image, range(len(held_out))))
            print_row(flags, score(vectors, held_out), seconds)


if __name__ == "__main__":
    main()
