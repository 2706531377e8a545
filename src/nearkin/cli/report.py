"""Write a run's report.html again, also while it trains."""

import argparse
from typing import Any

import nearkin


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
