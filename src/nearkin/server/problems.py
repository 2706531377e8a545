"""From an error to the reply that explains it."""

import json
from collections.abc import Mapping
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from nearkin.errors import InputError
from nearkin.galleries.backend import Damaged, NotEnrolled, Unavailable
from nearkin.galleries.models import OtherSpace

RETRY_SOON = {"Retry-After": "1"}

# The first that fits counts.
STATUSES: dict[type[Exception], int] = {
    Damaged: 500,
    Unavailable: 503,
    MemoryError: 503,
    NotEnrolled: 404,
    OtherSpace: 409,
    InputError: 400,
    ClientDisconnect: 400,
    Exception: 500,
}
# These errors' own words may name the server's files and hosts, so only its log gets them.
_OWN_FAULTS = {
    500: "The server has failed. Its log says why.",
    503: "The server cannot answer just now. Its log says why.",
}
_LONGEST_ECHO = 1000


class Refusal(HTTPException):
    """One whose reply has more keys than `detail`."""

    def __init__(self, status: int, detail: str, **more: object) -> None:
        super().__init__(status, detail)
        self.more = more


class AsciiJson(JSONResponse):
    """Escapes also carry what UTF-8 cannot, such as half a surrogate pair that a client sent."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, allow_nan=False, separators=(",", ":")).encode()


def explain(error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        more = error.more if isinstance(error, Refusal) else {}
        return AsciiJson({"detail": error.detail, **more}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        return AsciiJson({"detail": list(map(_finding, error.errors()))}, 422)
    status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
    detail = _OWN_FAULTS.get(status) or str(error).encode(errors="replace").decode()
    return AsciiJson({"detail": detail}, status, RETRY_SOON if status == 503 else None)


def _finding(found: Mapping[str, Any]) -> dict[str, Any]:
    """Pydantic quotes the input, which may be a file, NaN, or the whole of a long body."""
    return {key: value for key, value in found.items() if _can_be_echoed(value)}


def _can_be_echoed(value: object) -> bool:
    try:
        return len(json.dumps(value, allow_nan=False)) <= _LONGEST_ECHO
    except (TypeError, ValueError, RecursionError):
        return False
