"""Settings from a recipe, a TOML file and flags."""

import codecs
import re
import tomllib
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from nearkin.addresses import is_database_url, without_passwords
from nearkin.errors import InputError, did_you_mean, require, require_choice
from nearkin.files import PathLike, as_path, check_format_version
from nearkin.settings.request import RIVALS, Options, Values
from nearkin.settings.values import AUTO, flag

FORMAT_VERSION = 1

_RECIPES = resources.files("nearkin.settings") / "recipes"
_MAX_CONFIG_BYTES = 1 << 20
_PASTED_SPACES = re.compile(r"^[\w\s-]+=\s*", re.MULTILINE)  # web pages make them non-breaking


def recipe_names() -> list[str]:
    return sorted(file.name.removesuffix(".toml") for file in _RECIPES.iterdir())


def requested_settings(
    keywords: Mapping[str, Any],
    options: Options,
    recipe: str | None = None,
    config: PathLike | None = None,
) -> Values:
    """Only what the user asked for. Keywords override the file, and the file the recipe."""
    layers = []
    if recipe is not None:
        require_choice("--recipe", recipe, recipe_names())
        text = (_RECIPES / f"{recipe}.toml").read_text("utf-8")
        layers.append(_parse(tomllib.loads(text), options))
    if config is not None:
        layers.append(read_config(as_path("config", config), options))
    layers.append(_parse(keywords, options))
    requested: Values = {}
    for layer in layers:
        for name in layer:
            requested.pop(RIVALS.get(name, name), None)
        requested |= layer
    return without_auto(requested)


def without_auto(values: Mapping[str, Any]) -> Values:
    return {name: value for name, value in values.items() if value != AUTO}


def read_config(path: Path, options: Options) -> Values:
    """The checked settings in a TOML file."""
    try:
        require(path.stat().st_size <= _MAX_CONFIG_BYTES, "a config file is at most 1 MB.")
        values = tomllib.loads(_decode(path.read_bytes()))
        check_format_version(path, values.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
        return _parse(values, options)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Lines read: name = "value".'
        ) from error
    except InputError as error:
        raise InputError(f"In {path}: {error}") from error


def saved_settings(values: Mapping[str, Any], options: Options) -> Values:
    """Those that a run's config.toml holds."""
    return {
        name: without_passwords(values[name]) if is_database_url(values[name]) else values[name]
        for name, option in options.items()
        if option.is_saved and values.get(name) is not None
    }


def config_text(saved: Mapping[str, Any]) -> str:
    """The TOML file that gives these settings again."""
    import tomli_w

    return tomli_w.dumps({"format_version": FORMAT_VERSION, **saved})


def _parse(values: Mapping[str, Any], options: Options) -> Values:
    parsed: Values = {}
    for key, value in values.items():
        name = key.replace("-", "_")
        require(name in options, f"There is no setting called {key}.{did_you_mean(name, options)}")
        require(name not in parsed, f"{name} is set twice. Keep one.")
        is_auto = isinstance(value, str) and value == AUTO
        if is_auto and options[name].default in (None, AUTO):
            parsed[name] = AUTO
        elif value is not None:
            parsed[name] = options[name].parse(name, value)
    for one, other in RIVALS.items():
        require(not {one, other} <= set(parsed), f"Give {flag(one)} or {flag(other)}, not both.")
    return parsed


def _decode(content: bytes) -> str:
    """Windows editors add a byte-order mark, and PowerShell writes UTF-16."""
    is_utf16 = content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    text = "\n".join(content.decode("utf-16" if is_utf16 else "utf-8-sig").splitlines())
    return _PASTED_SPACES.sub(lambda match: match[0].replace("\xa0", " "), text)
