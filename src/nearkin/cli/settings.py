"""Flags from a table of options, for the commands that make a run."""

import argparse
from pathlib import Path
from typing import Any

from nearkin.cli.common import DATA_HELP
from nearkin.settings.request import Options
from nearkin.settings.values import AUTO, Option, flag

_PLACEHOLDERS = {
    "backbone": "NAME",
    "clusters": "N",
    "columns": "NAMES",
    "encoding": "NAME",
    "ignore_labels": "A,B",
    "images": "DIR",
    "local_projector": "WIDTHS",
    "projector": "WIDTHS",
    "skip": "LAYERS",
    "unknown_labels": "A,B",
    "validate": "DATA",
    "validate_gallery": "DATA",
}


def add_run_arguments(parser: argparse.ArgumentParser, options: Options) -> None:
    parser.add_argument(
        "data",
        metavar="DATA",
        nargs="+",
        help=f"{DATA_HELP} Give several to train on them together.",
    )
    parser.add_argument("--out", metavar="RUN", required=True, help="The run folder.")
    parser.add_argument(
        "--config",
        metavar="FILE",
        help="A TOML file with any of these settings. Flags override it.",
    )
    titles = dict.fromkeys(option.section for option in options.values())
    sections = {title: parser.add_argument_group(title) for title in titles}
    for name, option in options.items():
        # Values stay text here: one parser checks them, whether from a flag, a keyword or a file.
        form: dict[str, Any] = {"metavar": _placeholder(name, option)}
        if option.kind is bool:
            form = {"action": argparse.BooleanOptionalAction}
        sections[option.section].add_argument(flag(name), help=_help(option), **form)


def _placeholder(name: str, option: Option) -> str:
    if option.kind in (int, float):
        return "N" if option.kind is int else "F"
    listed = "|".join(option.choices or option.examples)
    return listed or _PLACEHOLDERS.get(name, name.split("_")[-1].upper())


def _help(option: Option) -> str:
    default = option.default
    if isinstance(default, bool):
        default = "on" if default else "off"
    shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
    text = option.help if shown in (None, AUTO, "") else f"{option.help} Default: {shown}."
    return text.replace("%", "%%")  # argparse formats it


def describe_run(summary: dict[str, Any]) -> str:
    resume = (
        ""
        if summary["finished"]
        else "\nRun the command again, without any --stop-after, to resume."
    )
    return f"{summary['verdict']}{resume}\nReport: {Path(summary['run']) / 'report.html'}"
