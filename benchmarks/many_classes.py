"""Ten million classes over processes: python benchmarks/many_classes.py

It needs 14 GB of memory, and 11 GB in the temporary folder, which it frees again.
"""

import tempfile
from pathlib import Path

import psutil
import torch

import nearkin
from harness import (
    GB,
    isolated,
    median_seconds,
    on_processes,
    peak_gb,
    print_hardware,
    print_row,
    timed,
)
from nearkin.distributed.collectives import all_sum
from nearkin.distributed.group import join
from nearkin.distributed.messages import all_objects
from nearkin.distributed.ranks import own_rows, world_size
from nearkin.training.checkpoints import Checkpoint, list_checkpoints, save_checkpoint
from nearkin.training.memory_plan import HeadPlan
from nearkin.training.state import TrainingState

BATCH, DIM, CLASSES, RATE = 256, 128, 10_000_000, 0.01


class Job:
    def __init__(self, classes: int, rate: float) -> None:
        self.head = nearkin.MarginSoftmax(classes, DIM, sample_rate=rate)
        self.optimizer = nearkin.RowSGD(self.head.parameters(), 0.1, 0.9, 5e-4)
        self.state = TrainingState(self.head, [self.optimizer], {"centers": self.head.rows})
        source, own = torch.Generator().manual_seed(0), own_rows(BATCH)
        self.embeddings = torch.randn(BATCH, DIM, generator=source)[own].requires_grad_()
        self.labels = torch.randint(classes, (BATCH,), generator=source)[own]

    def step(self) -> float:
        loss = self.head(self.embeddings, self.labels)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item()

    def digest(self) -> list[int]:
        """The sum of each table's bit patterns over all ranks, which no division changes."""
        tables = (shard.values.view(torch.int32).numpy() for shard in self.state.shards().values())
        return all_sum(torch.tensor([table.sum(dtype="int64") for table in tables])).tolist()


def train_and_save(root: Path) -> tuple:
    join("cpu")
    job = Job(CLASSES, RATE)
    losses = [job.step() for _ in range(10)]
    if losses[-1] >= losses[0]:
        raise SystemExit("The loss did not fall.")
    _, seconds = timed(save_checkpoint, root, 10, job.state.shared(), job.state.shards(), {})
    return describe(job, seconds)


def load(root: Path) -> tuple:
    join("cpu")
    job = Job(CLASSES, RATE)
    _, seconds = timed(job.state.restore, Checkpoint.open(list_checkpoints(root)[0]))
    return describe(job, seconds)


def describe(job: Job, seconds: float) -> tuple:
    digest, loss = job.digest(), job.step()
    sent_before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
    for _ in range(10):
        job.step()
    sent = (psutil.net_io_counters(pernic=True)["lo"].bytes_sent - sent_before) / 10 / world_size()
    tables = 2 * job.head.centers.nbytes / GB
    return digest, loss, seconds, sent, *max(all_objects((peak_gb(), tables)))


def step_seconds(classes: int) -> float:
    return median_seconds(Job(classes, 100_000 / classes).step, repeats=15)


def main() -> None:
    print_hardware()
    print_row(
        "Job",
        "Save or load, s",
        "Next loss",
        "Peak GB",
        "Rows + momentum",
        "Planned",
        "KB sent a step",
        "Formula",
    )
    digests = []
    with tempfile.TemporaryDirectory() as folder:
        for ranks, job in ((2, train_and_save), (3, load)):
            digest, loss, seconds, sent, peak, tables = on_processes(ranks, job, Path(folder))
            digests.append(digest)
            planned = HeadPlan(CLASSES, DIM, 1, 1, RATE, 1).bytes_per_rank(ranks) / GB
            formula = (ranks - 1) / ranks * BATCH * (12 * DIM + 16 + 16 * ranks)
            memory = (f"{gigabytes:.2f}" for gigabytes in (peak, tables, planned))
            traffic = round(sent / 1e3), round(formula / 1e3)
            print_row(
                f"{job.__name__} on {ranks}", f"{seconds:.0f}", f"{loss:.5f}", *memory, *traffic
            )
    print(f"Reloaded tables have the saved checksums: {digests[0] == digests[1]}")
    small, large = (isolated(step_seconds, classes) for classes in (1_000_000, CLASSES))
    print(f"100,000 rows of 1M: {small:.3f} s a step; of 10M: {large:.3f} s; {large / small:.2f}×")


if __name__ == "__main__":
    main()
