"""Check this machine's devices, kernels, collectives and loader."""

from typing import Any

from nearkin.cli.common import add_embedding_options, add_processes, add_workers
from nearkin.cli.parser import Parser


def add_arguments(parser: Parser) -> None:
    parser.introduce("nearkin doctor photos/ --processes 4")
    parser.add_argument("data", metavar="DATA", nargs="?", help="Images to time the loader on.")
    add_embedding_options(parser)
    add_processes(parser)
    add_workers(parser)


def describe(result: dict[str, Any]) -> str:
    lines = []
    for check in result["checks"]:
        where = f"On rank {check['rank']}: " if check["rank"] else ""
        lines.append(f"{check['name']:<12} {check['status']:<8} {where}{check['detail']}")
        if check["advice"]:
            lines.append(f"{'':<21} {check['advice']}")
    return "\n".join(lines)
