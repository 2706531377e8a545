"""Results are frozen dataclasses. Here they become what JSON holds, and come back from it."""

from collections.abc import Mapping
from dataclasses import field, fields, is_dataclass
from types import UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

Record = TypeVar("Record")
JsonObject = dict[str, Any]  # for what is stored with keys that vary, such as a log's line

_SIMPLE = frozenset((str, int, float, bool, type(None)))


def optional() -> Any:
    """The default of a field that may be None, and whose key is then left out."""
    return field(default=None, metadata={"is_optional": True})


def inline() -> Any:
    """The default of a field whose record lends its keys to this one. `from_dict` leaves it out."""
    return field(default=None, metadata={"is_optional": True, "is_inline": True})


def as_dict(record: Any) -> dict[str, Any]:
    """What public functions return and files hold: only dicts, lists and simple values."""
    values: dict[str, Any] = {}
    for each in fields(record):
        value = _as_plain(getattr(record, each.name))
        if value is not None or "is_optional" not in each.metadata:
            values |= value if "is_inline" in each.metadata else {each.name: value}
    return values


def from_dict(kind: type[Record], values: Mapping[str, Any]) -> Record:
    """The inverse of `as_dict`. A field that an earlier release did not store needs a default."""
    return cast(Record, _from_plain(kind, values))


def _as_plain(value: Any) -> Any:
    if type(value) in _SIMPLE:  # as most are, and a server converts dozens for each answer
        return value
    if is_dataclass(value):
        return as_dict(value)
    if isinstance(value, Mapping):
        return {key: _as_plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_as_plain(each) for each in value]
    return value


def _from_plain(kind: Any, value: Any) -> Any:
    if value is None:
        return None
    if isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind)
        return kind(**{key: _from_plain(hints[key], value[key]) for key in hints if key in value})
    container, members = get_origin(kind), get_args(kind)
    if container is UnionType:  # with None
        return _from_plain(members[0], value)
    if container is list:
        return [_from_plain(members[0], each) for each in value]
    if container is dict:
        return {key: _from_plain(members[1], each) for key, each in value.items()}
    return tuple(value) if container is tuple else value
