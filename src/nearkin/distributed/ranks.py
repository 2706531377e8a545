"""Who this process is, and which rows it owns. It needs no PyTorch."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_is_alone = ContextVar("is_alone", default=False)


@contextmanager
def alone() -> Iterator[None]:
    """Within the block this process is a world of one, whatever group it has joined."""
    token = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(token)


def _initialized() -> Any:
    """`torch.distributed`, or None if there is no group. Who has not imported it has none."""
    dist = sys.modules.get("torch.distributed")
    return dist if dist and dist.is_available() and dist.is_initialized() else None


def _joined() -> Any:
    return None if _is_alone.get() else _initialized()


def under_torchrun() -> bool:
    """Whether a launcher started this process as one of several, or the user joined a group."""
    return bool(_initialized()) or ("RANK" in os.environ and "MASTER_ADDR" in os.environ)


def awaits_joining() -> bool:
    """Whether a launcher started this process, and it has not joined the others yet."""
    return under_torchrun() and not _initialized()


def rank() -> int:
    """This process's number, from 0."""
    return int(dist.get_rank()) if (dist := _joined()) else 0


def world_size() -> int:
    """The number of processes."""
    return int(dist.get_world_size()) if (dist := _joined()) else 1


def local_world_size() -> int:
    """The number of processes that share this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1")) if _joined() else 1


def is_leader() -> bool:
    """Whether this is the process that writes the files which all share."""
    return rank() == 0


def share(total: int, index: int, parts: int) -> range:
    """Part `index` of `range(total)`. Parts are consecutive and differ by at most one in length."""
    length, extra = divmod(total, parts)
    start = index * length + min(index, extra)
    return range(start, start + length + (index < extra))


def own_rows(total: int) -> range:
    """This rank's share of `total` rows."""
    return share(total, rank(), world_size())


def overlap(first: range, second: range) -> range:
    """The rows in both ranges."""
    start = max(first.start, second.start)
    return range(start, max(start, min(first.stop, second.stop)))


def within(rows: range, whole: range) -> slice:
    """Where `rows` lie in an array that holds the rows `whole`."""
    return slice(rows.start - whole.start, rows.stop - whole.start)
