"""Passing small Python values and errors among the ranks. A world of one needs no PyTorch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar, cast

from nearkin.distributed.ranks import is_leader, world_size
from nearkin.errors import NearkinError

T = TypeVar("T")


def all_objects(value: T) -> list[T]:
    """Every rank's small Python value, in rank order."""
    if world_size() == 1:
        return [value]
    from nearkin.distributed.host import gather_objects

    return gather_objects(value)


def from_leader(value: T) -> T:
    """Rank 0's value, on every rank."""
    if world_size() == 1:
        return value
    from nearkin.distributed.host import broadcast_object

    return broadcast_object(value)


@contextmanager
def failing_together() -> Iterator[None]:
    """Raise on every rank if the block meets bad input or a disk error on any.

    The block must hold no collective. Leaving it is a barrier.
    """
    failure: Exception | None = None
    try:
        yield
    except (NearkinError, OSError) as error:
        failure = error
    for found in all_objects(failure):
        if found is not None:
            raise failure or found


def on_leader(action: Callable[[], T]) -> T:
    """Run an action on rank 0 alone; all ranks get its small result, or its error."""
    result = None
    with failing_together():
        if is_leader():
            result = action()
    return cast(T, from_leader(result))
