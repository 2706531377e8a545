"""Agreement of 1, 2 and 3 processes on pretrained ResNet-18: python benchmarks/process_counts.py

101 classes, batch 32, fp32, with batch norm on. The tests check the same on smaller backbones.
"""

import tempfile
from pathlib import Path

import torch

from harness import on_processes, plan_run, print_row
from nearkin.data.synthetic import write_beetles
from nearkin.distributed.collectives import Shares
from nearkin.distributed.group import join
from nearkin.settings.train import QUICK_BACKBONE
from nearkin.training.stepping import Stepper

RATES = (1.0, 0.2)


def first_steps(data: Path, rate: float) -> list[torch.Tensor]:
    """The first step's backbone and head gradients, and ten steps' losses."""
    device = join("cpu")
    settings = {"holdout": 0, "steps": 10, "batch_size": 32, "precision": "fp32"}
    settings["backbone"] = QUICK_BACKBONE
    method = plan_run(data, device, **settings, sample_rate=rate).create_method()
    method.initialize()
    stepper, gradients, losses = Stepper(method), [], []

    def record(*_: object) -> None:
        if not gradients:
            head = method.head.centers.grad.to_dense().clone()
            backbone = [p.grad.flatten() for p in method.embedder.backbone.parameters()]
            gradients.extend([torch.cat(backbone), Shares(len(head)).gather(head)])

    stepper.optimizers[0].register_step_pre_hook(record)
    for position in range(10):
        indices = method.sampler.local_batch(position)
        losses.append(stepper.take([method.load(position, indices)])["loss"])
    return [*gradients, torch.tensor(losses)]


def both_heads(data: Path) -> list[list[torch.Tensor]]:
    return [first_steps(data, rate) for rate in RATES]


def main(data: Path) -> None:
    print_row("Processes", "Rate", "Backbone gradient", "Head gradient", "First loss", "Ten losses")
    alone = both_heads(data)
    for processes in (2, 3):
        results = on_processes(processes, both_heads, data)
        for rate, found, expected in zip(RATES, results, alone, strict=True):
            errors = [(found[i] - expected[i]).norm() / expected[i].norm() for i in (0, 1)]
            losses = (found[2] / expected[2] - 1).abs()
            print_row(processes, rate, *(f"{e:.0e}" for e in (*errors, losses[0], losses.max())))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(write_beetles(Path(folder), range(101), 4))
