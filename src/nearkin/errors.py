"""The errors that nearkin raises on purpose."""

import difflib
import numbers
import signal
from collections.abc import Collection, Iterable
from importlib.util import find_spec

from nearkin.addresses import without_passwords


class NearkinError(Exception):
    """Base of all nearkin errors. The message names the cause and the fix."""

    def __init__(self, *args: object) -> None:
        # Whatever a URL was given in the place of, its password stays out of the message.
        super().__init__(*(without_passwords(a) if isinstance(a, str) else a for a in args))


class InputError(NearkinError, ValueError):
    """The data, a file or a setting cannot be used as given."""


class Diverged(NearkinError):
    """Training produced a loss or embeddings that are not finite."""


class Stopped(NearkinError):
    """A signal ended the job. Training saves a checkpoint first."""

    def __init__(self, message: str, signal_number: int = signal.SIGTERM) -> None:
        super().__init__(message)
        self.signal_number = int(signal_number)


def require(condition: object, message: str) -> None:
    """Raise `InputError` unless the condition holds."""
    if not condition:
        raise InputError(message)


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise `InputError` unless the value is one of the choices."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")


def require_count(name: str, value: object) -> None:
    """Raise `InputError` unless the value is a whole number from 1."""
    is_count = isinstance(value, numbers.Integral) and int(value) >= 1
    require(is_count, f"{name} must be a whole number, at least 1; got {value!r}.")


def require_cosine(name: str, value: object) -> None:
    """Raise `InputError` unless the value is None or from −1 to 1."""
    is_cosine = isinstance(value, numbers.Real) and -1 <= float(value) <= 1
    require(value is None or is_cosine, f"{name} must be a cosine; got {value!r}.")


def not_utf_8(error: UnicodeEncodeError) -> InputError:
    """For a name in another encoding, which Python holds with stand-ins that cannot be written."""
    before, after = error.object[: error.start], error.object[error.start :]
    name = before.rpartition("\n")[2][-100:] + after.partition("\n")[0][:100]
    return InputError(f"The name {name!a} is not UTF-8. Rename it.")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the closest known word; or nothing."""
    closest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {closest[0]}?" if closest else ""


def needs_extra(feature: str, extra: str) -> str:
    """A sentence that says how to install an optional part."""
    wanted = f"{'.' if find_spec('torch') else './runtime'}[{extra}]"
    return f'{feature} needs an extra. In the clone of nearkin, run: pip install "{wanted}"'
