"""Whether the class table fits, worked out before it is allocated."""

import math
from dataclasses import dataclass
from pathlib import Path

import torch

from nearkin.distributed.messages import all_objects
from nearkin.distributed.ranks import local_world_size, world_size
from nearkin.errors import InputError
from nearkin.progress import log

_GB = 1e9
SMALL_BYTES = 0.1 * _GB  # a head of this size is never refused
_RESERVE_BYTES = 0.5 * _GB  # tiles, kept products and checkpoint pieces


@dataclass(frozen=True)
class HeadPlan:
    """The memory of the centres, their optimiser state and their gradient."""

    num_classes: int
    dim: int
    sub_centers: int
    optimizer_tables: int  # 0 for plain SGD, 1 with momentum, 2 for AdamW
    sample_rate: float
    accumulate: int
    copy_bytes: int = 0  # for each value of the sampled centres, which the GPU's kernel gathers

    def bytes_per_rank(self, ranks: int) -> int:
        gradients = self.sample_rate
        if self.accumulate > 1:  # adding a batch's gradient holds the old sum and the new one
            gradients = 2 if self.sample_rate == 1 else 2 * self.sample_rate * self.accumulate
        table = math.ceil(self.num_classes / ranks) * self.sub_centers * self.dim * 4
        copies = self.sample_rate * self.copy_bytes / 4
        return math.ceil(table * (1 + self.optimizer_tables + gradients + copies))

    def check(self, free_bytes: float) -> None:
        """Raise unless it fits on every rank. Collective."""
        ranks = world_size()
        room, needed = min(all_objects(free_bytes)) - _RESERVE_BYTES, self.bytes_per_rank(ranks)
        if needed > SMALL_BYTES:
            log.info(f"The head and its optimiser take {needed / _GB:.1f} GB on each process.")
        if needed <= max(room, SMALL_BYTES):
            return
        room = max(room, SMALL_BYTES)
        processes, width = math.ceil(self.bytes_per_rank(1) / room), int(self.dim * room / needed)
        narrower = f", or --dim {width} or less" if width else ""
        raise InputError(
            f"{self.num_classes:,} classes of width {self.dim} need {needed / _GB:.1f} GB on each "
            f"of {ranks} processes, which have room for {room / _GB:.1f} GB. Use {processes} "
            f"processes with that much room each (more GPUs or machines){narrower}."
        )


def free_memory(device: torch.device) -> float:
    """The bytes that this process can still take."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    import psutil  # not needed on a GPU, where benchmarks run with few packages

    return min(float(psutil.virtual_memory().available), _container_limit()) / local_world_size()


def _container_limit() -> float:
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        try:
            return float(Path(path).read_text())
        except (OSError, ValueError):  # no such cgroup, or "max"
            continue
    return math.inf
