"""Messages and progress bars, on standard error."""

import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING

from nearkin.addresses import without_passwords

if TYPE_CHECKING:
    from rich.console import Console

_SECONDS_BETWEEN_LINES = 15
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")

# nearkin writes to a logger of its own, so that a run's log file gets every message. What the user
# sees goes through the `nearkin` logger, whose level and handlers are the user's alone to set.
log = logging.Logger("nearkin")

_users_logger = logging.getLogger("nearkin")
_owns_console = ContextVar("owns_console", default=False)
_is_quiet = ContextVar("is_quiet", default=False)
_hides_progress = ContextVar("hides_progress", default=False)


@cache
def _console() -> "Console":
    from rich.console import Console  # half the time of `--help` if imported with this module

    # Markup is off so that a label such as "[red]" prints as typed.
    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that a label cannot steer the terminal."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def speaks() -> bool:
    """Whether this is the one process of a launch that prints."""
    return os.environ.get("RANK", "0") == "0"


def shown_level() -> int:
    """The level that the user set, on nearkin's logger or by configuring the root. Else INFO."""
    if _users_logger.level:
        return _users_logger.level
    root = logging.getLogger()
    root_is_configured = bool(root.handlers) or root.level != logging.WARNING
    if root_is_configured and not (_users_logger.handlers or _owns_console.get()):
        return root.level
    return logging.INFO


@contextmanager
def owning_console() -> Iterator[None]:
    """For the command line: print messages, whatever handlers other libraries have added."""
    token = _owns_console.set(True)
    try:
        yield
    finally:
        _owns_console.reset(token)


@contextmanager
def quietly() -> Iterator[None]:
    """Within the block the user sees progress, and no messages. A run's log still gets them."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def hide_progress() -> None:
    """From now on, in this thread. It works for a server's client, who would not see any."""
    _hides_progress.set(True)


@contextmanager
def errors_only(*libraries: str) -> Iterator[None]:
    """Within the block these libraries' loggers pass on nothing less."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, libraries):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


class _UsersHandler(logging.Handler):
    """Passes a message to the user's handlers, or prints it if there are none."""

    def emit(self, record: logging.LogRecord) -> None:
        is_disabled = _users_logger.disabled or record.levelno <= logging.root.manager.disable
        if is_disabled or record.levelno < shown_level() or record.exc_info:
            return
        if _is_quiet.get() and not hasattr(record, "is_progress"):
            return
        if _owns_console.get():
            for handler in _users_logger.handlers:
                handler.handle(record)
            _print(record)
        elif _users_logger.hasHandlers():
            _users_logger.handle(record)
        else:
            _print(record)


def _print(record: logging.LogRecord) -> None:
    if not speaks():
        return
    message = printable(record.getMessage())
    if record.levelno >= logging.WARNING:
        _console().print(f"Warning: {message}", style="yellow")
    else:
        _console().print(message)


def _hide_passwords(record: logging.LogRecord) -> bool:
    record.msg, record.args = without_passwords(record.getMessage()), None
    return True


log.addFilter(_hide_passwords)
log.addHandler(_UsersHandler())


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield `advance(amount=1, note="")`, which drives a bar, or occasional lines in a log."""
    if _hides_progress.get():
        yield lambda amount=1, note="": None
        return
    if not (speaks() and _console().is_terminal and shown_level() <= logging.INFO):
        yield _ProgressLines(title, total, done).advance
        return
    from rich.progress import (
        BarColumn,
        MofNCompleteColumn,
        Progress,
        TextColumn,
        TimeRemainingColumn,
    )

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
    )
    with Progress(*columns, console=_console(), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total, completed=done, note="")
        yield lambda amount=1, note="": bar.update(task, advance=amount, note=note)


class _ProgressLines:
    def __init__(self, title: str, total: int, done: int) -> None:
        self._title = title
        self._total = total
        self._done = done
        self._spoke = 0.0
        self._first: tuple[float, int] | None = None

    def advance(self, amount: int = 1, note: str = "") -> None:
        self._done += amount
        now = time.monotonic()
        if self._first is None:  # the pace counts from here: the first item also waits for set-up
            self._first = now, self._done
            self._spoke = now
        if now - self._spoke < _SECONDS_BETWEEN_LINES:
            return
        self._spoke = now
        seconds_each = (now - self._first[0]) / max(1, self._done - self._first[1])
        left = timedelta(seconds=round(seconds_each * (self._total - self._done)))
        line = f"{self._title}: {self._done:,}/{self._total:,}, {left} left. {note}"
        log.info(line.rstrip(), extra={"is_progress": True})
