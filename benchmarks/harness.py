"""What the benchmarks share: fresh processes, timing and peak memory."""

import argparse
import importlib
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

T = TypeVar("T")
GB = 1e9


def isolated(function: Callable[..., T], *args: Any) -> T:
    """Call a function in a new process, so that its peak memory and thread pools are its own."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def on_processes(processes: int, function: Callable[..., T], *args: Any) -> T:
    """Call a function of the running script on several ranks, which import it by file name."""
    from nearkin.distributed.launch import run_on_processes

    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    module = importlib.import_module(Path(sys.argv[0]).stem)
    return run_on_processes(processes, getattr(module, function.__name__), *args)


def _status_gb(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / GB


def peak_gb() -> float:
    """This process's peak resident size, imports included. Linux only."""
    return _status_gb("VmHWM")


class AnonymousPeak:
    """The highest resident size within a block, without mapped files, sampled every 10 ms."""

    def __enter__(self) -> "AnonymousPeak":
        self.gb, self._done = 0.0, threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()

    def _watch(self) -> None:
        while not self._done.wait(0.01):
            self.gb = max(self.gb, _status_gb("RssAnon"))


def timed(function: Callable[..., T], *args: Any, **options: Any) -> tuple[T, float]:
    started = time.perf_counter()
    return function(*args, **options), time.perf_counter() - started


def median_seconds(function: Callable[[], Any], repeats: int = 5, warmups: int = 1) -> float:
    return median([timed(function)[1] for _ in range(warmups + repeats)][warmups:])


def print_hardware() -> None:
    import torch

    from nearkin.kernels.hardware import has_fast_bf16

    name = torch.cpu.get_capabilities().get("cpu_name", "CPU")
    print(
        f"{name}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads, "
        f"bf16 in hardware: {has_fast_bf16(torch.device('cpu'))}, torch {torch.__version__}",
        flush=True,
    )


def print_row(*cells: object) -> None:
    """One row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def add_keep(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--keep", type=Path, help="A folder to keep the runs in, and resume from.")


@contextmanager
def runs_folder(keep: Path | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        (folder := keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        yield folder


def plan_run(data: Any, device: Any, **settings: Any) -> Any:
    """The plan that `nearkin.train` would make."""
    from nearkin.planning.requests import read_request
    from nearkin.planning.train import plan_training, training_options

    return plan_training(*read_request(data, settings, training_options()), device)
