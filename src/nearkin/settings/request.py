"""What the user asked of a run, and the value that each setting took in planning."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from nearkin.errors import require
from nearkin.settings.train import TRAIN_OPTIONS
from nearkin.settings.values import Option, flag

Options = Mapping[str, Option]
Values = dict[str, Any]  # of settings, by name, as flags and config files give them
Group = TypeVar("Group")

# Two ways to say one thing. A request has at most one of each pair.
RIVALS = {"epochs": "steps", "steps": "epochs", "lr": "base_lr", "base_lr": "lr"}
# Where data is. The fingerprint guards that data, so a resumed run may name another place.
PLACES = ("validate", "validate_gallery")


class Request:
    """Flat settings, which may leave things open.

    Planning takes each setting that it needs through `resolve` or `resolve_group`. So afterwards
    `resolved` is the run's whole configuration, and any other setting that was given is unused.
    """

    def __init__(self, given: Mapping[str, Any], options: Options) -> None:
        self.given = dict(given)
        self.options = options
        self.resolved: Values = {}

    def __contains__(self, name: str) -> bool:
        return name in self.given

    def resolve(self, name: str, default: Any = None) -> Any:
        """The user's value, or else this default, or else the option's own.

        A command that has no flag for a setting takes the default of `train`.
        """
        if default is None:
            default = (self.options.get(name) or TRAIN_OPTIONS[name]).default
        return self.resolved.setdefault(name, self.given.get(name, default))

    def resolve_group(self, group: type[Group], **defaults: Any) -> Group:
        """A dataclass whose fields are named after settings."""
        names = [field.name for field in dataclasses.fields(group)]  # type: ignore[arg-type]
        return group(**{name: self.resolve(name, defaults.get(name)) for name in names})


def resumed_request(saved: Mapping[str, Any], asked: Request) -> Request:
    """The saved settings, with those of `asked` that a resume may change."""
    options = asked.options
    kept = {name: value for name, value in saved.items() if options[name].defines_result}
    places = {name: value for name, value in saved.items() if name in (*PLACES, "images")}
    changeable = {k: v for k, v in asked.given.items() if not options[k].defines_result}
    return Request(kept | places | changeable, options)


def check_same_settings(resumed: Request, asked: Request) -> None:
    """Refuse a change to any setting that the resumed run uses."""
    used = resumed.resolved
    changes = [
        f"{flag(name)} was {_shown(used.get(name))} and is now {value}"
        for name, value in asked.given.items()
        if (name in used or RIVALS.get(name) in used) and value != used.get(name)
    ]
    require(
        not changes,
        f"This run was started with other settings: {'; '.join(changes)}. "
        "Use the earlier values to resume it, or a new --out for a new run.",
    )


def _shown(value: object) -> object:
    return "not set" if value is None else value
