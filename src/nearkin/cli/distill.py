"""Train a small model to give a teacher's embeddings. The images need no labels."""

from typing import Any

import nearkin
from nearkin.cli.common import MODEL_HELP
from nearkin.cli.parser import Parser
from nearkin.cli.settings import add_run_arguments, describe_run
from nearkin.settings.distill import DISTILL_OPTIONS


def add_arguments(parser: Parser) -> None:
    parser.introduce(
        "nearkin distill run/ photos/ --out student/ --size 96",
        common="--backbone --size --epochs --batch-size --teacher-views --solve-neck --validate "
        "--columns --processes --json",
    )
    parser.add_argument("teacher", metavar="TEACHER", help=MODEL_HELP)
    parser.add_argument(
        "--also",
        metavar="TEACHER",
        action="append",
        help="Another teacher; may be repeated. The student then has a new space.",
    )
    add_run_arguments(parser, DISTILL_OPTIONS)


def run(teacher: str, also: list[str] | None = None, **arguments: Any) -> dict[str, Any]:
    return nearkin.distill([teacher, *(also or [])], **arguments)


def describe(summary: dict[str, Any]) -> str:
    return describe_run(summary)
