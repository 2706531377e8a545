"""What a check reports."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch

from nearkin.records import inline


@dataclass(frozen=True)
class Finding:
    """A "warning" costs speed, and a "failed" check would stop a run."""

    status: Literal["ok", "warning", "failed"]
    detail: str
    advice: str = ""


@dataclass(frozen=True)
class Check:
    """The finding of the `rank` that fared worst."""

    name: str
    rank: int
    finding: Finding = inline()


def seconds_each(work: Callable[[], object], device: torch.device, repeats: int) -> float:
    """After one call to warm up. The count is fixed, as ranks must make the same calls."""
    finish = torch.get_device_module(device).synchronize
    work()
    finish()
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    finish()
    return (time.perf_counter() - started) / repeats
