"""Turning a signal to any rank into a stop that all ranks take at the same step."""

import _thread
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from nearkin.progress import log

STOP_SIGNALS = tuple(
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGUSR1")
    if hasattr(signal, name)  # Windows lacks the last
)

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 10.0


@contextmanager
def handling(signals: Iterable[int], handler: Callable[[int], None]) -> Iterator[None]:
    """Handle signals within the block. Python allows that on the main thread only."""
    if threading.current_thread() is not threading.main_thread():
        signals = ()
    before = {number: signal.signal(number, lambda got, _: handler(got)) for number in signals}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, signal.SIG_DFL if earlier is None else earlier)


class Overdue(BaseException):
    """Like `KeyboardInterrupt`, it passes the handlers of ordinary errors."""


class StopRequest:
    """A signal handler that only takes note. `number` is the first signal, or 0."""

    def __init__(self) -> None:
        self.number = 0
        self._is_overdue = False

    def __call__(self, number: int) -> None:
        if self._is_overdue:
            self._is_overdue = False
            raise Overdue
        if number == self.number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait for the save
        self.number = self.number or number

    @contextmanager
    def cutting_short(self) -> Iterator[None]:
        """If the block goes on for long after a signal, raise `Overdue` in it, on this rank."""
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(_POLL_SECONDS):
                if self.number and not ended.wait(_GRACE_SECONDS):
                    self._is_overdue = True
                    _thread.interrupt_main(signal.Signals(self.number))
                    return

        watcher = threading.Thread(target=watch, name="stop-watch", daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()


def requeue_if_asked(number: int) -> None:
    """After SIGUSR1 under SLURM, put the job back in the queue. Call it on one rank."""
    job = os.environ.get("SLURM_JOB_ID")
    if job and signal.Signals(number).name == "SIGUSR1":
        try:
            subprocess.run(["scontrol", "requeue", job], check=True, timeout=60, stdout=2)
            log.info(f"Requeued SLURM job {job}.")
        except (OSError, subprocess.SubprocessError) as error:
            log.warning(f"Could not requeue SLURM job {job}: {error}. Submit it again.")
