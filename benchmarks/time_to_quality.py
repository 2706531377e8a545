"""How soon a huge head learns: python benchmarks/time_to_quality.py RUN… [--plot FILE]

A RUN is HEAD:RATE, then any NAME=VALUE after commas, as in `nearkin:0.01,near=8`. HEAD is `nearkin`
or `plain`, which is Partial FC v2 in ordinary PyTorch with the same loss and optimiser. The RATE
`default` is what `train` would choose beside this network. The target is a point below the first
RUN's final mAP, and the others stop there. See docs/results/training.md.
"""

import argparse
import json
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import look_alikes
import torch
import torch.nn.functional as F
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import nearkin
from harness import add_keep, print_hardware, print_row, runs_folder
from nearkin.kernels.counting import multiply_adds
from nearkin.losses.margin_softmax import START_DEVIATION
from nearkin.training.heads import default_scale, plain_head_lr, sample_rate_beside

BATCH, MARGIN, NETWORK_LR = 256, 0.3, 3e-3
STEPS_PER_SCORE, STEPS_PER_AVERAGE, AVERAGE_DECAY = 250, 10, 0.9
TRAINING_SEED, TUNING_SEED, TEST_SEED = 1, 2, 3

Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
Curve = list[tuple[float, float]]  # seconds of training, and mAP


class Run(NamedTuple):
    head: str
    rate: float  # 0 for the default
    near: float = 0
    weighs: float = 0  # 1 for the full softmax's weights beside near negatives
    scale: float = 0  # the default
    lr_times: float = 1
    momentum: float = 0
    adamw_lr: float = 0  # in place of SGD
    epochs: float = 1.5

    @staticmethod
    def parse(text: str) -> "Run":
        first, *rest = text.split(",")
        head, rate = first.split(":")
        options = {name: float(value) for name, value in (each.split("=") for each in rest)}
        return Run(head, 0 if rate == "default" else float(rate), **options)


def create_head(run: Run, classes: int) -> tuple[Loss, torch.optim.Optimizer]:
    scale = run.scale or default_scale(classes)
    sgd = {"lr": run.lr_times * plain_head_lr(look_alikes.DIM, BATCH, scale)}
    if run.head == "plain":
        centers = torch.randn(classes, look_alikes.DIM).mul_(START_DEVIATION).requires_grad_()
        optimizer = torch.optim.SGD([centers], momentum=run.momentum, **sgd)
        return lambda *batch: plain_loss(centers, run.rate, scale, *batch), optimizer
    margin = nearkin.CosFace(scale, MARGIN)
    near = {"near_negatives": int(run.near), "weigh_negatives": bool(run.weighs)}
    head = nearkin.MarginSoftmax(classes, look_alikes.DIM, margin, sample_rate=run.rate, **near)
    if run.adamw_lr:
        return head, nearkin.RowAdamW(head.parameters(), lr=run.adamw_lr)
    return head, nearkin.RowSGD(head.parameters(), momentum=run.momentum, **sgd)


def plain_loss(
    centers: torch.Tensor, rate: float, scale: float, embeddings: torch.Tensor, labels: torch.Tensor
) -> torch.Tensor:
    if rate < 1:
        priority = torch.rand(len(centers))
        priority[labels] = 2
        rows = priority.topk(int(rate * len(centers))).indices.sort().values
        centers, labels = centers[rows], torch.searchsorted(rows, labels)
    cosines = F.normalize(embeddings) @ F.normalize(centers).T
    cosines[torch.arange(len(labels)), labels] -= MARGIN
    return F.cross_entropy(scale * cosines, labels)


def train(
    run: Run, views: torch.Tensor, unseen: torch.Tensor, clock: Callable[[], float], target: float
) -> Curve:
    """Rates are constant and averaged weights are scored, so any point is a fair end."""
    network = look_alikes.create_network(0)
    averaged = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(AVERAGE_DECAY))
    classes = len(views) // look_alikes.VIEWS
    if not run.rate:
        cost = multiply_adds(look_alikes.create_network(0), views[:BATCH])
        run = run._replace(rate=sample_rate_beside(cost, classes, look_alikes.DIM, BATCH))
        print(f"The default rate is {run.rate:g}.")
    head, head_optimizer = create_head(run, classes)
    optimizers = torch.optim.AdamW(network.parameters(), NETWORK_LR, fused=True), head_optimizer
    source = torch.Generator().manual_seed(0)
    epochs = [torch.randperm(len(views), generator=source) for _ in range(int(run.epochs) + 1)]
    batches = torch.cat(epochs).split(BATCH)[: round(run.epochs * len(views) / BATCH)]
    curve = [(0.0, look_alikes.mean_average_precision(network, unseen))]
    started = clock()
    for step, rows in enumerate(batches, 1):
        head(network(views[rows]), rows // look_alikes.VIEWS).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        if step % STEPS_PER_AVERAGE == 0:
            averaged.update_parameters(network)
        if step % STEPS_PER_SCORE == 0 or step == len(batches):
            seconds = curve[-1][0] + clock() - started
            curve.append((seconds, look_alikes.mean_average_precision(averaged.module, unseen)))
            print(f"step {step}: {seconds:.0f} s, mAP {curve[-1][1]:.1f}", flush=True)
            if curve[-1][1] >= target:
                break
            started = clock()
    return curve


def plot(curves: dict[str, Curve], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.plot(*zip(*curve[1:], strict=True), "--" if "plain" in name else "-", label=name)
    axes.set(xscale="log", xlabel="Seconds of training", ylabel="mAP on unseen identities, %")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main(given: argparse.Namespace, folder: Path) -> None:
    print_hardware()
    views = look_alikes.views_of(given.identities, TRAINING_SEED)
    unseen = look_alikes.views_of(look_alikes.UNSEEN, TUNING_SEED if given.tune else TEST_SEED)
    # One thread's CPU time is its wall time, without what other programs take.
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    curves, target = {}, math.inf
    for name in given.runs:
        kept = folder / f"{given.identities}-{name}{'-tune' * given.tune}.json"
        if not kept.exists():
            kept.write_text(json.dumps(train(Run.parse(name), views, unseen, clock, target)))
        curves[name] = json.loads(kept.read_text())
        target = curves[given.runs[0]][-1][1] - 1
    print_row("Run", "Untrained", "Final mAP", "Seconds", f"Seconds to {target:.1f}")
    for name, curve in curves.items():
        reached = next((f"{seconds:.0f}" for seconds, score in curve if score >= target), "never")
        print_row(name, f"{curve[0][1]:.1f}", f"{curve[-1][1]:.1f}", f"{curve[-1][0]:.0f}", reached)
    if given.plot:
        plot(curves, given.plot)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN")
    parser.add_argument("--identities", type=int, default=200_000)
    parser.add_argument("--tune", action="store_true", help="Score other unseen identities.")
    parser.add_argument("--plot", type=Path)
    add_keep(parser)
    arguments = parser.parse_args()
    with runs_folder(arguments.keep) as runs:
        main(arguments, runs)
