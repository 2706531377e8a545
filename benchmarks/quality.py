"""Retrieval quality with default settings: python benchmarks/quality.py DATA [omniglot] [grocery]

DATA holds omniglot/ and grocery/, each with train/ and test/. See docs/performance.md.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import nearkin
from harness import print_hardware, print_row, timed
from nearkin.data.sources import read_catalog
from nearkin.data.tables import write_table

SETTINGS = {"omniglot": {"size": 64, "epochs": 3}, "grocery": {"size": 96, "epochs": 6}}


def evaluate(model: Path | str, test: Path, scratch: Path, **options: Any) -> dict[str, Any]:
    """Grocery's test_* files query its train_* files. In Omniglot each image queries the others."""
    if test.parent.name != "grocery":
        return nearkin.evaluate(model, test, **options)
    records = [r._replace(path=str(test.resolve() / r.path)) for r in read_catalog(test)]
    for part in ("test", "train"):
        chosen = (r for r in records if Path(r.path).name.startswith(f"{part}_"))
        write_table(scratch / f"{part}.csv", chosen)
    return nearkin.evaluate(model, scratch / "test.csv", gallery=scratch / "train.csv", **options)


def main(root: Path, names: list[str]) -> None:
    print_hardware()
    print_row("Data", "Recall@1", "mAP", "Training seconds")
    for name in names or SETTINGS:
        with tempfile.TemporaryDirectory() as folder:
            run = Path(folder) / "run"
            _, seconds = timed(
                nearkin.train, root / name / "train", run, holdout=0, **SETTINGS[name]
            )
            metrics = evaluate(run, root / name / "test", Path(folder))
        print_row(name, f"{metrics['recall_at_1']:.1%}", f"{metrics['map']:.1%}", round(seconds))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
