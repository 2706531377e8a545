"""Train a model. The same command again resumes the run."""

import argparse
from typing import Any

import nearkin
from nearkin.cli.settings import add_run_arguments, describe_run
from nearkin.settings.config import recipe_names
from nearkin.settings.train import TRAIN_OPTIONS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser, TRAIN_OPTIONS)
    parser.add_argument("--recipe", choices=recipe_names(), help="A preset, under --config.")


def run(**arguments: Any) -> dict[str, Any]:
    return nearkin.train(**arguments)


def describe(summary: dict[str, Any]) -> str:
    return describe_run(summary)
