"""Requests that arrive while the model is busy go through it together."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Key = TypeVar("Key", bound=Hashable)

_LARGEST_BATCH = 32


class Batcher(Generic[Key, Item, Result]):
    """Nothing waits for a batch to fill. Only items with equal keys share one."""

    def __init__(self, work: Callable[[Key, list[Item]], Sequence[Result]]) -> None:
        self._work = work
        self._waiting: list[tuple[Key, Item, asyncio.Future[Result]]] = []
        self._thread = ThreadPoolExecutor(1, "batches")
        self._task: asyncio.Task[None] | None = None

    async def submit(self, key: Key, item: Item) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((key, item, future))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._work_off())
        return await future

    async def _work_off(self) -> None:
        while self._waiting:
            key = self._waiting[0][0]
            batch = [each for each in self._waiting if each[0] == key][:_LARGEST_BATCH]
            futures = [future for _, _, future in batch]
            self._waiting = [each for each in self._waiting if each[2] not in futures]
            job = self._thread.submit(self._work, key, [item for _, item, _ in batch])
            await asyncio.wait([done := asyncio.wrap_future(job)])
            for place, future in enumerate(futures):
                if future.cancelled():
                    continue
                if error := done.exception():
                    future.set_exception(error)
                else:
                    future.set_result(done.result()[place])
