"""Requests that arrive while the model is busy go through it together."""

import asyncio
import math
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from nearkin.progress import hide_progress

Item = TypeVar("Item")
Result = TypeVar("Result")
Key = TypeVar("Key", bound=Hashable)

_LARGEST_BATCH = 32
_LULL_SECONDS = 0.003
_CROWDED_SECONDS = 1


class Batcher(Generic[Key, Item, Result]):
    """An item that finds all lanes idle starts at once. Only items with equal keys share one.

    The work may give an exception as one item's result, which is then raised for that one alone.
    """

    def __init__(
        self, work: Callable[[Key, list[Item]], Sequence[Result | Exception]], lanes: int = 1
    ) -> None:
        self._work = work
        self._lanes = lanes
        self._waiting: list[tuple[Key, Item, asyncio.Future[Result]]] = []
        self._running = 0  # items
        self._crowded_until = 0.0
        self._threads = ThreadPoolExecutor(lanes, "batches", hide_progress)
        self._tasks: list[asyncio.Task[None]] = []

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def busy_lanes(self) -> int:
        """Under load a lane is idle for moments only, so it counts as busy through those."""
        if time.monotonic() < self._crowded_until:
            return self._lanes
        return sum(not task.done() for task in self._tasks)

    def submit(self, key: Key, item: Item) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((key, item, future))
        self._tasks = [task for task in self._tasks if not task.done()]
        if len(self._tasks) < self._lanes:
            self._tasks.append(asyncio.create_task(self._work_off()))
        return future

    async def _work_off(self) -> None:
        while await self._gather():
            key = self._waiting[0][0]
            # An even share of all in hand, or one lane would get the many and another the few.
            share = math.ceil((len(self._waiting) + self._running) / self._lanes)
            batch = [each for each in self._waiting if each[0] == key][: min(share, _LARGEST_BATCH)]
            futures = [future for _, _, future in batch]
            self._waiting = [each for each in self._waiting if each[2] not in futures]
            results = await self._run(key, [item for _, item, _ in batch])
            for future, result in zip(futures, results, strict=True):
                if future.cancelled():
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)

    async def _gather(self) -> int:
        """While another lane works, this one waits for as long as items keep coming."""
        count = 0
        while self._running and count < len(self._waiting) < _LARGEST_BATCH:
            count = len(self._waiting)
            await asyncio.sleep(_LULL_SECONDS)
        return len(self._waiting)

    async def _run(self, key: Key, items: list[Item]) -> Sequence[Result | Exception]:
        if self._running:
            self._crowded_until = time.monotonic() + _CROWDED_SECONDS
        self._running += len(items)
        try:
            return await asyncio.wrap_future(self._threads.submit(self._work, key, items))
        except Exception as error:
            return [error] * len(items)
        finally:
            self._running -= len(items)
