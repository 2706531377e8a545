"""Keeping a run's warnings, so that its report can show them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from nearkin.distributed.ranks import is_leader
from nearkin.progress import log
from nearkin.runs.results import Results


class Warnings(logging.Handler):
    """Planning warns before there is a folder, so they are held until `save_to` is called."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._held: list[str] = []
        self._results: Results | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING and is_leader():
            self._held.append(record.getMessage())
            self._write()

    def save_to(self, results: Results) -> None:
        self._results = results
        self._write()

    def _write(self) -> None:
        while self._results is not None and self._held:
            self._results.add_warning(self._held.pop(0))


@contextmanager
def recording_warnings() -> Iterator[Warnings]:
    handler = Warnings()
    log.addHandler(handler)
    try:
        yield handler
    finally:
        log.removeHandler(handler)
