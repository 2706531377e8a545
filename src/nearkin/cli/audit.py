"""Find wrong labels, split identities, duplicates and leaks. It changes none of your files."""

from pathlib import Path
from typing import Any

from nearkin.cli.common import DATA_HELP, add_embedding_options, add_model
from nearkin.cli.parser import Parser


def add_arguments(parser: Parser) -> None:
    parser.introduce("nearkin audit run/ photos/ --against test-photos/ --out audit/")
    add_model(parser)
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    parser.add_argument("--against", metavar="DATA", help="Another set, to look for leaks into.")
    parser.add_argument("--out", metavar="DIR", required=True, help="The folder to write.")
    add_embedding_options(parser)


def describe(summary: dict[str, Any]) -> str:
    return f"{summary['verdict']}\nReport: {Path(summary['out']) / 'report.html'}"
