"""Connections that send no request are closed, since each one holds a file descriptor."""

import asyncio
import os
import sys
from typing import ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

IDLE_SECONDS = 10

_MOST_HEADER_BYTES = 1 << 16
_SHARE_OF_FILES = 0.5  # the gallery and the uploads need descriptors too
_MOST_SOCKETS_ON_WINDOWS = 512


class Connection(HttpToolsProtocol):
    """uvicorn times only the silence after a reply, and a single byte ends that."""

    _idle: ClassVar[dict["Connection", asyncio.TimerHandle]] = {}  # the longest idle first
    _header_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if self._idle and len(self.connections) > _SHARE_OF_FILES * _most_files():
            next(iter(self._idle))._hang_up()
        self._begin_idling()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end_idling()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        # After an early refusal, the rest of that upload arrives here too.
        if self in self._idle and not (self.cycle and self.cycle.more_body):
            self._header_bytes += len(data)
            if self._header_bytes > _MOST_HEADER_BYTES:
                self._hang_up()

    def on_headers_complete(self) -> None:
        self._end_idling()
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete and not self.transport.is_closing():
            self._begin_idling()

    def _begin_idling(self) -> None:
        self._end_idling()
        self._header_bytes = 0
        self._idle[self] = self.loop.call_later(IDLE_SECONDS, self._hang_up)

    def _end_idling(self) -> None:
        if timer := self._idle.pop(self, None):
            timer.cancel()

    def _hang_up(self) -> None:
        self._end_idling()
        self.transport.close()


def _most_files() -> int:
    return _MOST_SOCKETS_ON_WINDOWS if sys.platform == "win32" else os.sysconf("SC_OPEN_MAX")
