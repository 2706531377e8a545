"""Prune, cluster and quantise a model into a small ONNX file. The images need no labels."""

from pathlib import Path
from typing import Any

from nearkin.cli.common import MODEL_HELP
from nearkin.cli.parser import Parser
from nearkin.cli.settings import add_run_arguments, describe_run
from nearkin.settings.compress import COMPRESS_OPTIONS


def add_arguments(parser: Parser) -> None:
    parser.introduce(
        "nearkin compress run/ photos/ --out small/ --sparsity 0.5",
        "nearkin compress run/ photos/ --out tiny/ --max-mb 3",
        common="--sparsity --clusters --max-mb --max-loss --remove-channels --epochs --validate "
        "--columns --processes --json",
    )
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_run_arguments(parser, COMPRESS_OPTIONS)


def describe(summary: dict[str, Any]) -> str:
    lines = [describe_run(summary)]
    if metrics := summary.get("compression"):
        in_float = [*metrics["float_layers"], *metrics["float_operators"]]
        lines.append(f"Model: {Path(summary['run']) / 'model.onnx'}")
        lines.append(f"Still in float: {', '.join(in_float)}.")
    return "\n".join(lines)
