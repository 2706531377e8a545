"""Bounds on what requests may take: places, bytes, time, and memory for decoding."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message, Receive

from nearkin.server.problems import RETRY_SOON
from nearkin.server.settings import ServerSettings

SMALL_PIXELS = 1_000_000  # photos up to this size never wait for larger ones to be decoded

_UPLOAD_SECONDS = 120  # or stalled uploads would keep their places for ever


class Limits:
    """For the event loop's thread alone.

    Attributes:
        in_hand: the uploads and changes that have a place.
        decoding: the pixels of the larger photos that are being worked on.
    """

    def __init__(self, settings: ServerSettings) -> None:
        self.in_hand = 0
        self.decoding = 0
        self._settings = settings
        self._line = asyncio.Lock()  # first come, first served, so that the largest get a turn
        self._freed = asyncio.Event()

    @contextmanager
    def admitting(self, request: Request) -> Iterator[Request]:
        """Before its body is read. Yields the request, with a body that ends at the limits."""
        is_work = request.method not in ("GET", "HEAD")
        self._check_size(int(request.headers.get("content-length", 0)))
        if is_work and self.in_hand >= self._settings.max_waiting:
            raise HTTPException(503, "The server is busy. Try again.", RETRY_SOON)
        self.in_hand += is_work
        try:
            yield Request(request.scope, self._bounded(request.receive))
        finally:
            self.in_hand -= is_work

    @asynccontextmanager
    async def room_to_decode(self, pixels: int) -> AsyncIterator[None]:
        """All the photos in work together have no more pixels than the largest allowed one."""
        if pixels <= SMALL_PIXELS:
            yield
            return
        async with self._line:
            while self.decoding and self.decoding + pixels > self._settings.max_megapixels * 1e6:
                self._freed.clear()
                await self._freed.wait()
        self.decoding += pixels
        try:
            yield
        finally:
            self.decoding -= pixels
            self._freed.set()

    def _check_size(self, size: int) -> None:
        if size > (limit := self._settings.max_upload_mb) * 1e6:
            raise HTTPException(413, f"The request is over the limit of {limit:g} MB.")

    def _bounded(self, receive: Receive) -> Receive:
        """A request need not state its length."""
        size = 0
        deadline = asyncio.get_running_loop().time() + _UPLOAD_SECONDS

        async def bounded() -> Message:
            nonlocal size
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError as error:
                raise HTTPException(408, f"The upload took over {_UPLOAD_SECONDS} s.") from error
            size += len(message.get("body", b""))
            self._check_size(size)
            return message

        return bounded
