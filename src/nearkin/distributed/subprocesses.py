"""Calling functions in light processes, away from this one's GIL. It needs no PyTorch.

A subprocess ends when its standard input closes, so none outlives a crash.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from nearkin.distributed.signals import STOP_SIGNALS
from nearkin.errors import NearkinError

Result = TypeVar("Result")

_idle: dict[int, list["subprocess.Popen[bytes]"]] = {}  # by parent, as a fork must not share them


def in_subprocess(function: Callable[..., Result], *args: Any) -> Result:
    """Call a module-level function and wait. Threads that call at once each get a process."""
    idle = _idle.setdefault(os.getpid(), [])
    try:
        process = idle.pop()
    except IndexError:
        process = _start()
    assert process.stdin is not None
    assert process.stdout is not None
    try:
        pickle.dump((function, args), process.stdin)
        process.stdin.flush()
        error, result = pickle.load(process.stdout)
    except (BrokenPipeError, EOFError, pickle.UnpicklingError) as failure:
        _end(process)
        raise NearkinError(
            f"A process that reads images ended with status {process.returncode}. The usual cause "
            "is too little memory: lower --workers."
        ) from failure
    idle.append(process)
    if error is not None:
        raise error
    found: Result = result
    return found


def _start() -> "subprocess.Popen[bytes]":
    variables = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | variables,
        start_new_session=True,  # Ctrl-C is for the parent, which still has a step to finish
    )


def _end(process: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), process:
        process.kill()


@atexit.register
def _end_all() -> None:
    for process in _idle.pop(os.getpid(), []):
        _end(process)


def _serve() -> None:
    for number in STOP_SIGNALS:  # a scheduler sends them to every process of a job
        signal.signal(number, signal.SIG_IGN)
    answers = sys.stdout.buffer
    sys.stdout = sys.stderr
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            function, args = pickle.load(sys.stdin.buffer)
            try:
                answer = None, function(*args)
            except Exception as error:
                answer = error, None  # type: ignore[assignment]
            pickle.dump(answer, answers)
            answers.flush()
    os._exit(0)  # without flushing to a parent that has gone


if __name__ == "__main__":
    _serve()
