"""Running a function on one process or on several. Only several need PyTorch."""

import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from nearkin.distributed.failures import noting_failure
from nearkin.distributed.ranks import awaits_joining, under_torchrun, world_size
from nearkin.errors import require, require_count

T = TypeVar("T")


def run_on_processes(processes: int, function: Callable[..., T], *args: Any) -> T:
    """Call a module-level function on each process; return rank 0's result or raise the cause.

    With one process, or under torchrun already, it is simply called here.
    """
    require_count("processes", processes)
    if under_torchrun():
        started = int(os.environ.get("WORLD_SIZE", world_size()))
        require(
            processes in (1, started),
            f"torchrun started {started} processes, not {processes}. Leave out --processes.",
        )
    if processes == 1 or under_torchrun():
        with noting_failure():
            return function(*args)
    require(
        sys.platform != "win32",
        "--processes does not work on Windows. Leave it out, or run nearkin under WSL.",
    )
    from nearkin.distributed.agent import run_through_agent

    return run_through_agent(processes, function, args)


def join_if_launched(device_name: str = "auto") -> None:
    """Under torchrun, join the other processes unless the caller already has."""
    if awaits_joining():
        from nearkin.distributed.group import join

        join(device_name)
