"""Train, evaluate and report on synthetic images, with no download."""

import argparse
from typing import Any

import nearkin
from nearkin.cli import train


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="RUN", help="The run folder. Default: runs/demo.")


def run(**arguments: Any) -> dict[str, Any]:
    return nearkin.demo(**arguments)


def describe(summary: dict[str, Any]) -> str:
    return f"These beetles are synthetic, and easier than real photos.\n{train.describe(summary)}"
