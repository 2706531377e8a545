"""Requests that arrive while the model is busy go through it together."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from nearkin.progress import hide_progress

Item = TypeVar("Item")
Result = TypeVar("Result")
Key = TypeVar("Key", bound=Hashable)

_LARGEST_BATCH = 32


class Batcher(Generic[Key, Item, Result]):
    """Nothing waits for a batch to fill. Only items with equal keys share one.

    The work may give an exception as one item's result, which is then raised for that one alone.
    """

    def __init__(self, work: Callable[[Key, list[Item]], Sequence[Result | Exception]]) -> None:
        self._work = work
        self._waiting: list[tuple[Key, Item, asyncio.Future[Result]]] = []
        self._thread = ThreadPoolExecutor(1, "batches", hide_progress)
        self._task: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return len(self._waiting)

    def submit(self, key: Key, item: Item) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((key, item, future))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._work_off())
        return future

    async def _work_off(self) -> None:
        while self._waiting:
            key = self._waiting[0][0]
            batch = [each for each in self._waiting if each[0] == key][:_LARGEST_BATCH]
            futures = [future for _, _, future in batch]
            self._waiting = [each for each in self._waiting if each[2] not in futures]
            job = self._thread.submit(self._work, key, [item for _, item, _ in batch])
            try:
                results = await asyncio.wrap_future(job)
            except Exception as error:
                results = [error] * len(batch)
            for future, result in zip(futures, results, strict=True):
                if future.cancelled():
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)
