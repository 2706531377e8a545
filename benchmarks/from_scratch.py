"""Without labels, from random weights: python benchmarks/from_scratch.py scores|speed

`scores` gives each side three rates on held-out training images, and scores the best on the test
images. `speed` times a part of an epoch on the CPU. See docs/results/methods.md.
"""

import argparse
import hashlib
import json
import logging
import math
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from sklearn.metrics import adjusted_mutual_info_score
from torch import Tensor, nn

import nearkin
from fashion import FOLDER, SIDE, Labelled, read_fashion
from harness import add_keep, isolated, print_hardware, print_row, runs_folder
from nearkin.distributed.group import choose_device
from nearkin.models.whitening import whitening
from nearkin.training.checkpoints import list_checkpoints
from scratch_references import (
    BATCH,
    CLUSTER_PROJECTOR,
    CLUSTERS,
    HEADS,
    LOCAL_PROJECTOR,
    MIN_AREA,
    PROJECTOR,
    REFERENCES,
    WIDTH,
    normalised,
    small_network,
    train_reference,
)
from scratch_scores import in_batches, linear_probe, matched_cells, nearest_neighbours

RATES = (1e-3, 3e-3, 1e-2)
SEEDS = (0, 1)
HELD_OUT = 10_000
OWN_SETTINGS = {
    "vicreg": {"projector": PROJECTOR},
    "vicregl": {"projector": PROJECTOR, "local_projector": LOCAL_PROJECTOR},
    "deepcluster": {
        "projector": CLUSTER_PROJECTOR,
        "clusters": (CLUSTERS,) * HEADS,
        "small_views": 0,
    },
}
METHODS = tuple(OWN_SETTINGS)
SCORES = ("k-NN", "k-NN, whitened", "Linear probe", "Cells matched")


@dataclass(frozen=True)
class Run:
    """`side` is "nearkin", or the reference with its "own" transforms or "batched" ones."""

    method: str
    side: str
    epochs: float
    lr: float = RATES[1]
    seed: int = 0
    is_trial: bool = False
    settings: tuple[tuple[str, Any], ...] = ()


class Unlabelled(torch.utils.data.Dataset):
    def __init__(self, images: np.ndarray) -> None:
        self.images = images

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, row: int) -> Image.Image:
        return Image.fromarray(self.images[row])


def train_ours(run: Run, network: nn.Module, data: Labelled, device: torch.device) -> list[float]:
    """Returns how far each round's clusters agree with the classes, if there are any."""
    agreements = []
    settings = {"augment": "photos", "min_area": MIN_AREA, "jitter": 0.4, "batch_size": BATCH}
    settings |= OWN_SETTINGS[run.method]
    if run.method == "deepcluster":
        settings["checkpoint_every"] = math.ceil(len(data.images) / BATCH)  # as a round ends

    def note(event: nearkin.Event) -> None:
        if event.kind == "checkpoint" and run.method == "deepcluster":
            state = load_file(list_checkpoints(event.run / "checkpoints")[0] / "shared.safetensors")
            agreements.append(adjusted_mutual_info_score(data.labels, state["labels"][0]))

    with tempfile.TemporaryDirectory() as folder:
        nearkin.train(
            Unlabelled(data.images),
            folder,
            method=run.method,
            backbone=network,
            weights="none",
            size=SIDE,
            epochs=run.epochs,
            lr=run.lr,
            seed=run.seed,
            device=device.type,
            **settings | dict(run.settings),
            workers=0,
            callbacks=[note],
        )
        trained = nearkin.load(folder, backbone=network, device="cpu").module.backbone
    network.load_state_dict(trained.state_dict())
    return agreements


def train(run: Run, data: Labelled, device: torch.device) -> tuple[nn.Module, dict[str, Any]]:
    logging.getLogger("nearkin").setLevel(logging.WARNING)
    torch.manual_seed(run.seed)
    network, notes, started = small_network(), {}, time.process_time()
    if run.side == "nearkin":
        notes["agreements"] = train_ours(run, network, data, device)
    elif run.epochs:
        options = {"epochs": run.epochs, "lr": run.lr, "is_batched": run.side == "batched"}
        train_reference(run.method, network, data.images, device, **options)
    return network.to(device).eval(), notes | {"seconds": time.process_time() - started}


@torch.no_grad()
def score(network: nn.Module | None, known: Labelled, asked: Labelled, device) -> dict[str, float]:
    """Without a network, of the pixels. Whitening is by half, as in a saved model."""

    def maps(images: Tensor) -> Tensor:
        return network(normalised(images))

    def embed(images: Tensor) -> Tensor:
        return images[:, 0].flatten(1) if network is None else maps(images).mean((2, 3))

    features = [in_batches(embed, each.images, device) for each in (known, asked)]
    labels = [torch.from_numpy(each.labels).to(device) for each in (known, asked)]
    centred = [each - features[0].mean(0) for each in features]
    sample = centred[0][:4096].double()
    projection = whitening(sample / sample.std(), WIDTH, seed=0).float()
    whitened = [each @ projection.T for each in centred]
    figures = (
        nearest_neighbours(features[0], labels[0], features[1], labels[1]),
        nearest_neighbours(whitened[0], labels[0], whitened[1], labels[1]),
        linear_probe(features[0], labels[0], features[1], labels[1]),
        np.nan if network is None else matched_cells(maps, asked.images, device),
    )
    return dict(zip(SCORES, figures, strict=True))


def outcome(fashion: Path, folder: Path, run: Run) -> dict[str, Any]:
    kept = folder / f"{hashlib.sha1(repr(run).encode()).hexdigest()}.json"
    if not kept.exists():
        known, asked = (read_fashion(fashion, part) for part in ("train", "t10k"))
        if run.is_trial:
            known, asked = known.part(slice(-HELD_OUT)), known.part(slice(-HELD_OUT, None))
        network, notes = train(run, known, device := choose_device())
        scores = score(None if run.method == "pixels" else network, known, asked, device)
        kept.write_text(json.dumps(scores | notes))
        print(run, scores | notes, flush=True)
    return json.loads(kept.read_text())


def scores(given: argparse.Namespace, folder: Path) -> None:
    sides = [Run(method, "nearkin", given.epochs) for method in METHODS]
    sides += [Run(method, given.transforms, given.epochs) for method in REFERENCES]
    with ProcessPoolExecutor(given.jobs, multiprocessing.get_context("spawn")) as pool:

        def outcomes(runs: list[Run]) -> dict[Run, dict[str, Any]]:
            found = pool.map(partial(outcome, given.fashion, folder), runs)
            return dict(zip(runs, found, strict=True))

        def trial(side: Run, lr: float) -> Run:
            return replace(side, lr=lr, epochs=side.epochs / 4, is_trial=True)

        tried = outcomes([trial(side, lr) for side in sides for lr in RATES])
        rows = [
            replace(side, lr=max(RATES, key=lambda lr: tried[trial(side, lr)]["k-NN, whitened"]))
            for side in sides
        ]
        rows += [replace(row, epochs=row.epochs / 2) for row in rows if row.side == "nearkin"]
        rows += [Run("untrained", "", 0), Run("pixels", "", 0)]
        found = outcomes([replace(row, seed=seed) for row in rows for seed in SEEDS])
    print_row("Method", "Side", "Epochs", "Rate", *SCORES, "Clusters' agreement, by round")
    for row in rows:
        seeds = [found[replace(row, seed=seed)] for seed in SEEDS]
        figures = np.array([[each[name] for each in seeds] for name in SCORES])
        cells = [f"{each.mean():.1f} ± {np.ptp(each) / 2:.1f}" for each in figures]
        agreements = np.mean([each.get("agreements", []) for each in seeds], 0).round(2)
        print_row(row.method, row.side, row.epochs, row.lr, *cells, agreements)


def cpu_seconds(run: Run, fashion: Path, images: int) -> float:
    data = read_fashion(fashion, "train").part(slice(images))
    return train(run, data, torch.device("cpu"))[1]["seconds"]


def speed(given: argparse.Namespace, folder: Path) -> None:
    print_row("Method", "Side", f"CPU seconds for an epoch of {given.images:,} images")
    for method in REFERENCES:
        for side in ("nearkin", "batched", "own")[method not in METHODS :]:
            seconds = isolated(cpu_seconds, Run(method, side, 1), given.fashion, given.images)
            print_row(method, side, f"{seconds:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("scores", "speed"))
    parser.add_argument("--fashion", type=Path, default=FOLDER)
    parser.add_argument("--epochs", type=float, default=6)
    parser.add_argument("--transforms", choices=("batched", "own"), default="batched")
    parser.add_argument("--images", type=int, default=15_000, help="that `speed` trains on")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    add_keep(parser)
    given = parser.parse_args()
    print_hardware()
    with runs_folder(given.keep) as folder:
        (scores if given.part == "scores" else speed)(given, folder)


if __name__ == "__main__":
    main()
