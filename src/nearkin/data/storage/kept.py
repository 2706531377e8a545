"""What took long to learn about a data set, kept in the user's cache for the next start."""

import hashlib
import os
import pickle
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from nearkin.files import replacing
from nearkin.locks import holding
from nearkin.progress import log

Value = TypeVar("Value")


def kept(key: object, compute: Callable[[], Value]) -> Value:
    """`compute()`, or what it gave for a key with the same `repr`.

    Of several processes, one computes and the others wait for it.
    """
    name = hashlib.sha256(f"{_code_version()}{key!r}".encode()).hexdigest()[:32]
    path = _folder() / f"{name}.pickle"
    with ExitStack() as stack:
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)  # a pickle must be the user's own
            stack.enter_context(holding(path.with_suffix(".lock")))
        except OSError as error:
            log.warning(f"Cannot keep the index ({error}). Set NEARKIN_CACHE to another folder.")
            return compute()
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            value: Value = pickle.loads(path.read_bytes())
            return value
        value = compute()
        with suppress(OSError), replacing(path) as partial:  # a full disk only costs time
            partial.write_bytes(pickle.dumps(value))
        return value


def _folder() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "nearkin")
    return Path(os.environ.get("NEARKIN_CACHE") or caches).expanduser() / "indexes"


@cache
def _code_version() -> str:
    """Any change to the readers may change what they find, or the classes that hold it."""
    files = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
