"""Train a model. The same command again resumes the run."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

import nearkin
from nearkin.cli.common import DATA_HELP
from nearkin.settings.layers import recipe_names
from nearkin.settings.train import OPTIONS, TrainSettings
from nearkin.settings.values import AUTO, flag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", nargs="+", help=f"{DATA_HELP} Several are domains.")
    parser.add_argument("--out", metavar="RUN", required=True, help="The run folder.")
    parser.add_argument("--recipe", choices=recipe_names(), help="A preset.")
    parser.add_argument(
        "--config",
        metavar="FILE",
        help="TOML with any setting. Flags override it, and it a preset.",
    )
    titles = dict.fromkeys(option.group for option in OPTIONS.values())
    groups = {title: parser.add_argument_group(title) for title in titles}
    for name, default in dataclasses.asdict(TrainSettings()).items():
        option = OPTIONS[name]
        text = option.help if default in (None, AUTO) else f"{option.help} Default: {default}."
        # Values stay text here: one parser checks them, whether from a flag, a keyword or a file.
        form: dict[str, Any] = {"metavar": "|".join(option.choices) or name.split("_")[-1].upper()}
        if option.kind is bool:
            form = {"action": argparse.BooleanOptionalAction}
        groups[option.group].add_argument(flag(name), help=text, **form)


def run(**arguments: Any) -> dict[str, Any]:
    return nearkin.train(**arguments)


def describe(summary: dict[str, Any]) -> str:
    resume = (
        "" if summary["finished"] else "\nRun the command again without --stop-after to resume."
    )
    return f"{summary['verdict']}{resume}\nReport: {Path(summary['run']) / 'report.html'}"
