"""Write a run's report.html again, also while it trains."""

from typing import Any

import nearkin
from nearkin.cli.parser import Parser


def add_arguments(parser: Parser) -> None:
    parser.introduce("nearkin report run/")
    parser.add_argument("run", metavar="RUN", help="The run folder.")
    parser.add_argument(
        "--compare",
        metavar="RUN",
        nargs="+",
        default=[],
        help="Runs of distill or compress, whose models join the plots of size and latency.",
    )


def run(**arguments: Any) -> dict[str, Any]:
    return {"report": str(nearkin.report(**arguments))}


def describe(result: dict[str, Any]) -> str:
    return f"Report: {result['report']}"
