"""Without labels, from random weights: python benchmarks/from_scratch.py [--plot FILE]

Each side tries three rates on held-out training images, and the best is scored on the test images.
See docs/results/methods.md.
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
from harness import add_keep, print_hardware, print_row, runs_folder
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
    batched_batch,
    normalised,
    own_batch,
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
CHOSEN_BY = SCORES[1]
TIMED_IMAGES = 20 * BATCH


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


Results = dict[Run, dict[str, np.ndarray]]  # each figure, for each seed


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
    settings |= {"degrees": 0}  # as published, and as the references have it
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


def measure(given: argparse.Namespace, folder: Path) -> Results:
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
            replace(side, lr=max(RATES, key=lambda lr: tried[trial(side, lr)][CHOSEN_BY]))
            for side in sides
        ]
        rows += [replace(row, epochs=row.epochs / 2) for row in rows if row.side == "nearkin"]
        rows += [Run("untrained", "", 0), Run("pixels", "", 0)]
        found = outcomes([replace(row, seed=seed) for row in rows for seed in SEEDS])
    by_seed = {row: [found[replace(row, seed=seed)] for seed in SEEDS] for row in rows}
    return {
        row: {name: np.array([each[name] for each in seeds]) for name in seeds[0]}
        for row, seeds in by_seed.items()
    }


def added_by_own_transforms(run: Run, images: np.ndarray) -> float:
    """The CPU seconds by which they would lengthen a run, from the time of some batches."""
    seconds = []
    for load in (own_batch, batched_batch):
        started = time.process_time()
        for rows in torch.arange(TIMED_IMAGES).split(BATCH):
            load(run.method, images, rows, torch.device("cpu"))
        seconds.append(time.process_time() - started)
    return (seconds[0] - seconds[1]) * run.epochs * len(images) / TIMED_IMAGES


def report(results: Results, images: np.ndarray) -> None:
    print_row("Method", "Side", "Epochs", "Rate", *SCORES, "CPU seconds", "With its own transforms")
    for run, figures in results.items():
        cells = [f"{figures[name].mean():.1f} ± {np.ptp(figures[name]) / 2:.1f}" for name in SCORES]
        seconds = figures["seconds"].mean()
        own = round(seconds + added_by_own_transforms(run, images)) if run.side == "batched" else ""
        print_row(run.method, run.side, run.epochs, run.lr, *cells, round(seconds), own)
    for run, agreements in agreements_in(results).items():
        print(f"Agreement by round, in {run.epochs:g} epochs: {agreements.round(3)}")


def agreements_in(results: Results) -> dict[Run, np.ndarray]:
    ours = (run for run in results if (run.method, run.side) == ("deepcluster", "nearkin"))
    return {run: results[run]["agreements"].mean(0) for run in ours}


def plot(results: Results, file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((11, 4), layout="constrained")
    *panels, rounds = figure.subplots(1, 3)
    for axes, name in zip(panels, (CHOSEN_BY, "Cells matched"), strict=True):
        for colour, method in enumerate(REFERENCES):
            for is_ours, style in ((True, "*-"), (False, "o")):
                runs = [r for r in results if (r.method, r.side == "nearkin") == (method, is_ours)]
                points = [[results[run][key].mean() for run in runs] for key in ("seconds", name)]
                label = f"{method}, {'nearkin' if is_ours else 'reference'}" if runs else None
                axes.plot(*points, style, color=f"C{colour}", markersize=9, label=label)
        untrained = results[Run("untrained", "", 0)][name].mean()
        axes.axhline(untrained, color="grey", linestyle=":", label="untrained")
        axes.set(xlabel="CPU seconds", ylabel=f"{name}, %", xlim=0)
    agreements = max(agreements_in(results).values(), key=len)
    rounds.plot(range(1, len(agreements) + 1), agreements, "*-", color="C2", markersize=9)
    rounds.set(xlabel="Round of deepcluster", ylabel="Agreement with the classes")
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(file, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fashion", type=Path, default=FOLDER)
    parser.add_argument("--epochs", type=float, default=6)
    parser.add_argument("--transforms", choices=("batched", "own"), default="batched")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--plot", type=Path)
    add_keep(parser)
    given = parser.parse_args()
    print_hardware()
    with runs_folder(given.keep) as folder:
        results = measure(given, folder)
    report(results, read_fashion(given.fashion, "train").images)
    if given.plot:
        plot(results, given.plot)


if __name__ == "__main__":
    main()
