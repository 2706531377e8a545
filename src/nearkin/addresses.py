"""Telling a database's URL from a path, and keeping its password out of sight."""

import os
import re

SCHEME = r"postgres(?:ql)?(?:\+\w+)?:/"  # one slash, as a `Path` drops the second

HIDDEN = "***"

_URL = re.compile(SCHEME, re.IGNORECASE)
_URL_IN_TEXT = re.compile(rf"{SCHEME}\S*(?:\s\S*@\S*)?", re.IGNORECASE)
_BEFORE_HOST = re.compile(r"(:/+[^:/]*):.*@", re.DOTALL)
_IN_QUERY = re.compile(r"(password=)(?:(?!&\w+=).)*", re.DOTALL)


def is_database_url(value: object) -> bool:
    """Also for one that a `Path` has mangled, and for a `Gallery` that was opened by one."""
    return isinstance(value, str | os.PathLike) and _URL.match(os.fsdecode(value)) is not None


def without_passwords(text: str) -> str:
    """Any text, with stars for the passwords of its database URLs. In doubt it hides more."""
    return _URL_IN_TEXT.sub(
        lambda url: _BEFORE_HOST.sub(rf"\1:{HIDDEN}@", _IN_QUERY.sub(rf"\1{HIDDEN}", url[0])), text
    )
