"""A gloo group beside the default one, for what lies in host memory and for long waits.

NCCL carries only GPU tensors, and ends a job after ten minutes in one collective. A rank may wait
far longer while another reads data or clusters. A dead rank still ends the wait at once, as its
connections close.
"""

from datetime import timedelta
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import torch.distributed as dist

T = TypeVar("T")

_LONGEST_WAIT = timedelta(days=7)

_beside: WeakKeyDictionary[dist.ProcessGroup, dist.ProcessGroup] = WeakKeyDictionary()


def host_group() -> dist.ProcessGroup:
    """The first call after the default group is made is collective."""
    world = dist.group.WORLD
    assert world is not None
    if world not in _beside:
        group = dist.new_group(backend="gloo", timeout=_LONGEST_WAIT)
        _beside[world] = cast(dist.ProcessGroup, group)
    return _beside[world]


def gather_objects(value: T) -> list[T]:
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value, host_group())
    return values


def broadcast_object(value: T) -> T:
    box = [value]
    dist.broadcast_object_list(box, src=0, group=host_group())
    return box[0]
