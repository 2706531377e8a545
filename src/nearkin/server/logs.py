"""The server's log: plain messages, or a line of JSON for each message and each request."""

import json
import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from starlette.requests import Request

from nearkin.errors import NearkinError
from nearkin.progress import log

_requests = logging.Logger("nearkin.requests")  # only JSON logs give it a handler
_OF_LIBRARIES = ("uvicorn.error", "asyncio", "py.warnings")


def note_request(request: Request, route: str, caller: str, status: int, seconds: float) -> None:
    """The URL's fields stay out, since a label must not outlive its identity in a log."""
    fields = {
        "method": request.method,
        "route": route,
        "status": status,
        "seconds": round(seconds, 4),
        "caller": caller or None,
        "client": request.client and request.client.host,
    }
    _requests.info(f"{request.method} {route} {status}", extra={"fields": fields})


def note_fault(doing: str, error: Exception) -> None:
    is_foreseen = isinstance(error, NearkinError | OSError | MemoryError)
    lines = [str(error) or repr(error)] if is_foreseen else traceback.format_exception(error)
    log.error(f"{doing} failed: {''.join(lines).rstrip()}")


@contextmanager
def as_json() -> Iterator[None]:
    """Within the block, standard error gets nothing else from Python."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    loggers = [log, _requests, *map(logging.getLogger, _OF_LIBRARIES)]
    before = [(each.handlers, each.propagate) for each in loggers]
    for each in loggers:
        each.handlers, each.propagate = [handler], False
    logging.captureWarnings(True)
    try:
        yield
    finally:
        logging.captureWarnings(False)
        for each, settings in zip(loggers, before, strict=True):
            each.handlers, each.propagate = settings


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": super().format(record),
        }
        return json.dumps(line | getattr(record, "fields", {}))
