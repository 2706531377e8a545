"""Settings from a recipe, a TOML file and flags; and what may change when a run resumes."""

import codecs
import re
import tomllib
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from nearkin.errors import InputError, did_you_mean, require, require_choice
from nearkin.files import PathLike, check_format_version
from nearkin.settings.train import Settings, TrainSettings, options_of
from nearkin.settings.values import AUTO, flag

FORMAT_VERSION = 1

_RECIPES = resources.files("nearkin.settings") / "recipes"
_MAX_CONFIG_BYTES = 1 << 20
_ALTERNATIVES = (("epochs", "steps"), ("lr", "base_lr"))
_PASTED_SPACES = re.compile(r"^[\w\s-]+=\s*", re.MULTILINE)  # web pages make them non-breaking
_ONE_LAUNCH_ONLY = ("processes", "stop_after")


def recipe_names() -> list[str]:
    return sorted(file.name.removesuffix(".toml") for file in _RECIPES.iterdir())


def requested_settings(
    keywords: Mapping[str, Any],
    recipe: str | None = None,
    config: PathLike | None = None,
    kind: type[TrainSettings] = TrainSettings,
) -> dict[str, Any]:
    """Only what the user asked for. Keywords override the file, and the file the recipe."""
    layers = [_parse(keywords, kind)]
    if config is not None:
        layers.insert(0, read_config(Path(config), kind))
    if recipe is not None:
        require_choice("--recipe", recipe, recipe_names())
        layers.insert(
            0, _parse(tomllib.loads((_RECIPES / f"{recipe}.toml").read_text("utf-8")), kind)
        )
    requested: dict[str, Any] = {}
    for layer in layers:
        for rivals in _ALTERNATIVES:
            if any(name in layer for name in rivals):
                requested = {k: v for k, v in requested.items() if k not in rivals}
        requested |= layer
    return {name: value for name, value in requested.items() if value != AUTO}


def read_config(path: Path, kind: type[TrainSettings] = TrainSettings) -> dict[str, Any]:
    """The checked settings in a TOML file."""
    try:
        require(path.stat().st_size <= _MAX_CONFIG_BYTES, "a config file is at most 1 MB.")
        values = tomllib.loads(_decode(path.read_bytes()))
        check_format_version(path, values.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
        return _parse(values, kind)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Lines read: name = "value".'
        ) from error
    except InputError as error:
        raise InputError(f"In {path}: {error}") from error


def config_text(settings: TrainSettings) -> str:
    """The TOML file that gives these settings again."""
    import tomli_w

    values = {name: getattr(settings, name) for name in options_of(type(settings))}
    kept = {k: v for k, v in values.items() if v is not None and k not in _ONE_LAUNCH_ONLY}
    return tomli_w.dumps({"format_version": FORMAT_VERSION, **kept})


def resumed_settings(
    saved: Mapping[str, Any], requested: Mapping[str, Any], kind: type[Settings]
) -> Settings:
    """The saved settings, with the requested ones that a resume may change."""
    options = options_of(kind)
    changes = [
        f"{flag(name)} was {saved.get(name, 'not set')} and is now {value}"
        for name, value in requested.items()
        if options[name].defines_result and value != saved.get(name)
    ]
    require(
        not changes,
        f"This run was started with other settings: {'; '.join(changes)}. "
        "Use the earlier values to resume it, or a new --out for a new run.",
    )
    kept = {k: v for k, v in saved.items() if options[k].defines_result or k == "validate"}
    return kind(**{**kept, **requested})


def _parse(values: Mapping[str, Any], kind: type[TrainSettings]) -> dict[str, Any]:
    options, parsed = options_of(kind), {}
    for key, value in values.items():
        name = key.replace("-", "_")
        require(name in options, f"There is no setting called {key}.{did_you_mean(name, options)}")
        require(name not in parsed, f"{name} is set twice. Keep one.")
        is_auto = isinstance(value, str) and value == AUTO
        if is_auto and getattr(kind, name) in (None, AUTO):
            parsed[name] = AUTO
        elif value is not None:
            parsed[name] = options[name].parse(name, value)
    for one, other in _ALTERNATIVES:
        require(not {one, other} <= set(parsed), f"Give {flag(one)} or {flag(other)}, not both.")
    return parsed


def _decode(content: bytes) -> str:
    """Windows editors add a byte-order mark, and PowerShell writes UTF-16."""
    is_utf16 = content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    text = "\n".join(content.decode("utf-16" if is_utf16 else "utf-8-sig").splitlines())
    return _PASTED_SPACES.sub(lambda match: match[0].replace("\xa0", " "), text)
