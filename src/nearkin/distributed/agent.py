"""Running a function on several local processes through torchrun's agent."""

import logging
import os
import pickle
import signal
import sys
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

from nearkin.distributed.signals import STOP_SIGNALS, handling
from nearkin.errors import InputError, NearkinError, Stopped
from nearkin.progress import shown_level

T = TypeVar("T")


def run_through_agent(processes: int, function: Callable[..., T], args: tuple[Any, ...]) -> T:
    """Rank 0's result. It raises the cause of a failure."""
    with tempfile.TemporaryDirectory(prefix="nearkin-") as name:  # private to this user
        folder = Path(name)
        (folder / "job").write_bytes(_pack(function, args))
        exit_codes, received = _run_agent(folder, processes)
        files = sorted(folder.glob("failure-*"))  # named by time, so the cause comes first
        failures: list[Exception] = [pickle.loads(file.read_bytes()) for file in files]
        if failures and isinstance(failures[0], Stopped):
            raise failures[0]
        if not failures and (folder / "result").exists():
            result: T = pickle.loads((folder / "result").read_bytes())
            return result
    if received and exit_codes:
        raise Stopped(f"Stopped by {signal.Signals(received[0]).name}.", received[0])
    raise _cause(failures, exit_codes)


def _pack(function: Callable[..., Any], args: tuple[Any, ...]) -> bytes:
    """cloudpickle also carries classes and functions from a script or a notebook."""
    try:
        job: bytes = cloudpickle.dumps((function, args, shown_level()))
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"Cannot send the arguments to other processes: {error}. Leave out `processes`, and "
            "start the program with torchrun instead."
        ) from error
    return job


def _cause(failures: list[Exception], exit_codes: dict[int, int]) -> Exception:
    # The agent itself ends the survivors with SIGTERM. Any other signal is the real cause, and
    # the errors that ranks reported are only its echo.
    killed = {
        rank: -code for rank, code in exit_codes.items() if code < 0 and code != -signal.SIGTERM
    }
    if failures and not killed:
        return failures[0]
    for rank, number in killed.items():
        hint = " The usual cause is too little memory." if number == signal.SIGKILL else ""
        return NearkinError(f"Rank {rank} was killed by {signal.Signals(number).name}.{hint}")
    return NearkinError(f"Processes ended early, with these exit codes by rank: {exit_codes}.")


def _run_agent(folder: Path, processes: int) -> tuple[dict[int, int], list[int]]:
    """The exit codes of the ranks that failed, and the signals that this process received."""
    received: list[int] = []
    agents_signal = signal.SIGQUIT  # not a constant, since Windows lacks it
    config = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=processes,
        run_id=uuid.uuid4().hex,
        rdzv_backend="c10d",
        rdzv_endpoint="127.0.0.1:0",
        rdzv_configs={"is_host": True},
        local_addr="127.0.0.1",
        max_restarts=0,
        logs_specs=DefaultLogsSpecs(log_dir=str(folder)),
        # The agent would kill workers 30 seconds after a stop signal, even during a save.
        signals_to_handle=agents_signal.name,
    )
    arguments = ["-m", "nearkin.distributed.worker", str(folder), str(os.getpid()), *sys.argv]
    agent_log = logging.getLogger("torch.distributed.elastic")
    level = agent_log.level
    agent_log.setLevel(logging.CRITICAL)
    try:
        with handling((*STOP_SIGNALS, agents_signal), partial(_forward, folder, received)):
            elastic_launch(config, sys.executable)(*arguments)
    except ChildFailedError as error:
        return {rank: failure.exitcode for rank, failure in error.failures.items()}, received
    finally:
        agent_log.setLevel(level)
    return {}, received


def _forward(folder: Path, received: list[int], number: int) -> None:
    import psutil

    received.append(number)
    forwarded = False
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if str(folder) in child.cmdline():
                child.send_signal(number)
                forwarded = True
    if not forwarded:
        raise Stopped(f"Stopped by {signal.Signals(number).name}.", number)
