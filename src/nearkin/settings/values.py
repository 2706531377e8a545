"""Declaring a setting, and checking a value for it."""

import dataclasses
import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from nearkin.errors import InputError, require, require_choice

AUTO = "auto"
COLUMNS_HELP = "The data's own column names, like label=sku,group=date. group=none turns one off."
IMAGES_HELP = "Where a table's images are, if nearkin cannot tell."
UNKNOWN_LABELS_HELP = 'Labels that mean "not identified", like unknown,new; or none.'
ENCODING_HELP = "A table's encoding, like cp1251."

# Limits that many settings share.
COUNT = "[1, inf)"
POSITIVE = "(0, inf)"
NOT_NEGATIVE = "[0, inf)"
SHARE = "[0, 1]"

ColumnNames = str | Sequence[str] | Mapping[str, str] | None

_FIELDS = ("path", "label", "camera", "domain", "group", "box", "split")


@dataclasses.dataclass(frozen=True)
class Option:
    """How a setting is read and shown.

    Attributes:
        kind: `int`, `float`, `bool`, `str`, or a function that parses any form of the value.
        default: None if planning chooses one, or if the setting is off until it is given.
        limits: an interval such as "[0, 1)".
        choices: the values that it takes.
        examples: values for the help to list, where others can be registered.
        section: its heading in the help.
        defines_result: whether it must stay the same when a run resumes.
        is_saved: whether a run's config.toml has it.
    """

    kind: Callable[[Any], Any]
    help: str
    default: Any = None
    limits: str = ""
    choices: tuple[str, ...] = ()
    examples: tuple[str, ...] = ()
    section: str = ""
    defines_result: bool = True
    is_saved: bool = True

    def parse(self, name: str, value: Any) -> Any:
        """The value from a flag, a keyword or a TOML file, checked and in its one form."""
        if self.choices:
            require_choice(flag(name), value, self.choices)
        elif self.kind in (int, float):
            return self._parse_number(flag(name), value)
        elif self.kind is bool:
            require(isinstance(value, bool), f"{flag(name)} must be true or false; got {value!r}.")
        elif self.kind is str:
            require(
                isinstance(value, str | os.PathLike), f"{flag(name)} must be text; got {value!r}."
            )
        return self.kind(value)

    def _parse_number(self, name: str, value: Any) -> float:
        wanted = "a whole number" if self.kind is int else "a number"
        try:
            number = self.kind(value)
            exact = isinstance(value, str) or (number == value and not isinstance(value, bool))
        except (TypeError, ValueError, OverflowError):
            exact = False
        require(exact and math.isfinite(number), f"{name} must be {wanted}; got {value!r}.")
        if self.limits:
            low, high = (float(end) for end in self.limits[1:-1].split(","))
            above = number > low or (number == low and self.limits[0] == "[")
            below = number < high or (number == high and self.limits[-1] == "]")
            require(above and below, f"{name} must be in {self.limits}; got {value}.")
        return number  # type: ignore[no-any-return]


def choice(choices: tuple[str, ...], help: str, default: str | None = None) -> Option:
    """One of some words. With no default, planning chooses, and "auto" asks for that."""
    return Option(str, help, default, choices=choices if default else (AUTO, *choices))


def section(title: str, *, defines_result: bool = True, **options: Option) -> dict[str, Option]:
    """Options under one heading."""
    return {
        name: dataclasses.replace(
            option, section=title, defines_result=defines_result and option.defines_result
        )
        for name, option in options.items()
    }


def flag(name: str) -> str:
    """The command-line spelling of a setting."""
    return f"--{name.replace('_', '-')}"


def parse_size(value: Any) -> tuple[int, int]:
    """(height, width) from 64, "64", "256x128" or (256, 128)."""
    text = "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    match = re.fullmatch(r"(\d+)(?:[x×](\d+))?", text.strip().lower())
    sides = [int(side or match[1]) for side in match.groups()] if match else []
    if not sides or not all(8 <= side <= 8192 for side in sides):
        raise InputError(f"--size must be like 224 or 256x128, from 8 to 8192; got {value!r}.")
    return sides[0], sides[1]


def parse_counts(name: str, value: Any) -> tuple[int, ...]:
    """Whole numbers from 2, "2,1" or [2, 1]."""
    parts = value if isinstance(value, list | tuple) else str(value).split(",")
    whole = all(isinstance(p, numbers.Integral) or str(p).strip().isdecimal() for p in parts)
    require(parts and whole, f"{name} must be whole numbers, like 2 or 2,1; got {value!r}.")
    return tuple(int(part) for part in parts)


def parse_widths(value: Any) -> str:
    """A projector's layers, from 128 or "2048-2048-128"."""
    require(
        re.fullmatch(r"[1-9]\d{0,4}(-[1-9]\d{0,4})*", str(value)),
        f"A projector is widths joined by hyphens, like 2048-2048-128; got {value!r}.",
    )
    return str(value)


def parse_tune(value: Any) -> str:
    is_known = isinstance(value, str) and re.fullmatch(r"all|lora|neck|last-[1-9][0-9]*", value)
    require(is_known, f"--tune must be all, lora, neck, or last-N such as last-4; got {value!r}.")
    return str(value)


def parse_names(value: Any) -> tuple[str, ...]:
    """Names from "a,b" or ["a", "b"]."""
    parts = value if isinstance(value, list | tuple) else str(value).split(",")
    return tuple(filter(None, (str(part).strip() for part in parts)))


def parse_columns(value: Any) -> tuple[str, ...]:
    """Entries such as "label=sku", from "path=photo,label=sku", a list of them, or a mapping."""
    if isinstance(value, Mapping):
        value = [f"{field}={name}" for field, name in value.items()]
    entries = [entry.partition("=") for entry in parse_names(value or ())]
    require(
        all(field.strip() in _FIELDS and name.strip() for field, _, name in entries),
        f"--columns names any of {', '.join(_FIELDS)}, like path=photo,label=sku; got {value!r}.",
    )
    return tuple(f"{field.strip()}={name.strip()}" for field, _, name in entries)


def parse_conditions(texts: Iterable[str]) -> dict[str, list[str]]:
    """From COLUMN=VALUE texts to each column's values."""
    conditions: dict[str, list[str]] = {}
    for text in texts:
        column, equals, value = text.partition("=")
        require(column and equals, f"A filter must be COLUMN=VALUE, as in farm=north; got {text}.")
        conditions.setdefault(column, []).append(value)
    return conditions
