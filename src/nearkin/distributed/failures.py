"""Remembering that this process has failed, so that it exits without waiting for the others."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from nearkin.errors import Stopped

has_failed = threading.Event()


@contextmanager
def noting_failure() -> Iterator[None]:
    """If the block fails, this process will not wait for the others as it exits."""
    has_failed.clear()
    try:
        yield
    except Stopped:  # all ranks stop together
        raise
    except BaseException:
        leave_without_waiting()
        raise


def leave_without_waiting() -> None:
    """This process will not wait for the others as it exits."""
    has_failed.set()
