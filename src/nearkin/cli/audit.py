"""Find wrong labels, split identities, duplicates and leaks. It changes none of your files."""

import argparse
from pathlib import Path
from typing import Any

import nearkin
from nearkin.cli.common import DATA_HELP, add_embedding_options, add_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    parser.add_argument("--against", metavar="DATA", help="Another set, to look for leaks into.")
    parser.add_argument("--out", metavar="DIR", required=True, help="The folder to write.")
    add_embedding_options(parser)


def run(**arguments: Any) -> dict[str, Any]:
    return nearkin.audit(**arguments)


def describe(summary: dict[str, Any]) -> str:
    return f"{summary['verdict']}\nReport: {Path(summary['out']) / 'report.html'}"
