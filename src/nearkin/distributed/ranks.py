"""Who this process is, and which rows it owns."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch.distributed as dist

_is_alone = ContextVar("is_alone", default=False)


@contextmanager
def alone() -> Iterator[None]:
    """Within the block this process is a world of one, whatever group it has joined."""
    token = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(token)


def _joined() -> bool:
    return dist.is_available() and dist.is_initialized() and not _is_alone.get()


def rank() -> int:
    """This process's number, from 0."""
    return dist.get_rank() if _joined() else 0


def world_size() -> int:
    """The number of processes."""
    return dist.get_world_size() if _joined() else 1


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
