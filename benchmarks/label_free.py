"""Training without labels: python benchmarks/label_free.py DATA/SET RUN… [NAME=VALUE…]

SET is omniglot or grocery. A RUN is `start`, `auto` or a method, which train from a flat folder; or
`labelled`, `unlabelled` or `both`, the parts of a set in which a tenth of the classes have labels.
NAME=VALUE is a setting. With --tune, a third of train/'s classes stand in for test/.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch

import nearkin
from harness import add_keep, plan_run, print_hardware, print_row, runs_folder, timed
from nearkin.data.catalog import Catalog, Record
from nearkin.data.readers import read_catalog
from nearkin.data.readers.tables import write_table
from nearkin.embedding.catalogs import embed_on_all_ranks
from nearkin.embedding.loop import inference_images
from nearkin.methods.label_free import blend_weights
from nearkin.models.embedder import Embedder
from nearkin.models.whitening import fit_neck
from nearkin.settings.train import QUICK_BACKBONE
from quality import SETTINGS, score

PARTS = ("labelled", "unlabelled", "both")


def features(model: Embedder, catalog: Catalog) -> torch.Tensor:
    return embed_on_all_ranks(model, inference_images(catalog, model.spec), model.features)


@torch.no_grad()
def bare_and_saved(model: Embedder, test: Catalog) -> list[str]:
    pooled = features(model, test)
    return [score(pooled, test), score(model.project(pooled), test)]


def whitened(model: Embedder, train: Catalog) -> Embedder:
    sample = np.random.default_rng(0).permutation(len(train))[:4096]
    fit_neck(model.neck, features(model, train.take(sample)), 0)
    return model


def starting_model(data: Path, settings: dict[str, Any]) -> Embedder:
    chosen = {name: settings[name] for name in ("size", "backbone") if name in settings}
    return plan_run(data, torch.device("cpu"), **chosen).setup.embedder


def stages(run: Path, start: Embedder, train: Catalog, test: Catalog) -> list[str]:
    """The saved model's bare features, its embeddings, and those that --blend 0.5 would give."""
    model = nearkin.load(run, device="cpu").module
    scores = bare_and_saved(model, test)
    blend_weights(model.backbone, start.backbone, 0.5)
    return [*scores, bare_and_saved(whitened(model, train), test)[1]]


def training_data(name: str, train: Catalog, folder: Path) -> Path:
    files = [(train.root / path).resolve() for path in train.paths]
    if name not in PARTS:
        (folder / "flat").mkdir(exist_ok=True)
        for number, place in enumerate(np.random.default_rng(0).permutation(len(files))):
            if not (link := folder / "flat" / f"{number}{files[place].suffix}").exists():
                link.symlink_to(files[place])
        return folder / "flat"
    is_known = np.random.default_rng(0).permutation(train.num_classes)[train.labels.codes] % 10 == 0
    records = [
        Record(str(file), record.label if known else "")
        for file, record, known in zip(files, train, is_known, strict=True)
        if name == "both" or known == (name == "labelled")
    ]
    write_table(folder / f"{name}.csv", records)
    return folder / f"{name}.csv"


def main(root: Path, names: list[str], given: dict[str, Any], tune: bool, folder: Path) -> None:
    print_hardware()
    train, test = read_catalog(root / "train"), read_catalog(root / "test")
    if tune:
        is_held = train.labels.codes % 3 == 0
        train, test = (train.take(np.flatnonzero(part)) for part in (~is_held, is_held))
    settings = SETTINGS[root.name] | {"backbone": QUICK_BACKBONE, "holdout": 0} | given
    print_row("Run", "Seconds", "Bare", "Whitened", "Blended too")
    for name in names:
        data = training_data(name, train, folder)
        start = starting_model(data, settings)
        if name == "start":
            print_row(name, "", *bare_and_saved(whitened(start, train), test), "")
            continue
        method = "auto" if name in PARTS else name
        _, seconds = timed(nearkin.train, data, folder / name, **{"method": method} | settings)
        print_row(name, round(seconds), *stages(folder / name, start, train, test))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("words", nargs="+", metavar="RUN")
    parser.add_argument("--tune", action="store_true")
    add_keep(parser)
    asked = parser.parse_args()
    options = dict(word.split("=") for word in asked.words if "=" in word)
    with runs_folder(asked.keep) as kept:
        main(asked.root, [w for w in asked.words if "=" not in w], options, asked.tune, kept)
