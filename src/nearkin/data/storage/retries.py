"""Trying again after a network or disk error, which says nothing about the file being read."""

import errno
from collections.abc import Callable
from functools import wraps
from typing import NoReturn, ParamSpec, TypeVar

import tenacity

from nearkin.errors import NearkinError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_ATTEMPTS = 5
_PASSING_CODES = {
    *(errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EBUSY, errno.ENODEV),
    *(errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOTCONN),
    *(errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH),
}


class StorageError(NearkinError):
    """A disk or a server does not answer, or refuses to."""


def is_passing(error: BaseException) -> bool:
    if isinstance(error, ConnectionError | TimeoutError):
        return True
    return isinstance(error, OSError) and error.errno in _PASSING_CODES


def retried(read: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Repeat a call after passing errors, and raise `StorageError` if they last."""
    again = tenacity.retry(
        retry=tenacity.retry_if_exception(is_passing),
        stop=tenacity.stop_after_attempt(_ATTEMPTS - 1),
        wait=tenacity.wait_exponential(multiplier=0.5),
        retry_error_callback=_give_up,
    )(read)

    # The first attempt is a plain call: tenacity's own takes longer than opening a file.
    @wraps(read)
    def attempt(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return read(*args, **kwargs)
        except OSError as error:
            if not is_passing(error):
                raise
        return again(*args, **kwargs)

    return attempt


def _give_up(state: tenacity.RetryCallState) -> NoReturn:
    error = state.outcome.exception() if state.outcome else None
    raise StorageError(
        f"Reading failed {_ATTEMPTS} times: {error}. Check the disk or the connection, and run "
        "the command again."
    ) from error
