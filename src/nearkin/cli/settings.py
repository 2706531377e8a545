"""Flags from a settings class, for the commands that make a run."""

import argparse
from pathlib import Path
from typing import Any

from nearkin.cli.common import DATA_HELP
from nearkin.settings.train import TrainSettings, options_of
from nearkin.settings.values import AUTO, flag


def add_run_arguments(parser: argparse.ArgumentParser, kind: type[TrainSettings]) -> None:
    parser.add_argument("data", metavar="DATA", nargs="+", help=f"{DATA_HELP} Several are domains.")
    parser.add_argument("--out", metavar="RUN", required=True, help="The run folder.")
    parser.add_argument(
        "--config", metavar="FILE", help="TOML with any setting. Flags override it."
    )
    options = options_of(kind)
    titles = dict.fromkeys(option.group for option in options.values())
    groups = {title: parser.add_argument_group(title) for title in titles}
    for name, option in options.items():
        default = getattr(kind, name)
        shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
        text = option.help if shown in (None, AUTO, "") else f"{option.help} Default: {shown}."
        # Values stay text here: one parser checks them, whether from a flag, a keyword or a file.
        form: dict[str, Any] = {"metavar": "|".join(option.choices) or name.split("_")[-1].upper()}
        if option.kind is bool:
            form = {"action": argparse.BooleanOptionalAction}
        groups[option.group].add_argument(flag(name), help=text, **form)


def describe_run(summary: dict[str, Any]) -> str:
    resume = (
        "" if summary["finished"] else "\nRun the command again without --stop-after to resume."
    )
    return f"{summary['verdict']}{resume}\nReport: {Path(summary['run']) / 'report.html'}"
