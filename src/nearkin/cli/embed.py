"""Store a vector for each image."""

from typing import Any

import nearkin
from nearkin.cli.common import (
    DATA_HELP,
    add_dim,
    add_embedding_options,
    add_model,
    add_processes,
    add_workers,
)
from nearkin.cli.parser import Parser


def add_arguments(parser: Parser) -> None:
    parser.introduce(
        "nearkin embed run/ photos/ --out vectors/",
        common="--dim --match-details --size --columns --device --processes --json",
    )
    add_model(parser)
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    parser.add_argument("--out", metavar="DIR", required=True, help="The folder to write.")
    add_dim(parser)
    parser.add_argument(
        "--match-details", action="store_true", help="Also store local details, for searches."
    )
    add_embedding_options(parser)
    add_processes(parser)
    add_workers(parser)


def run(**arguments: Any) -> dict[str, Any]:
    return {**nearkin.embed(**arguments), "out": arguments["out"]}


def describe(manifest: dict[str, Any]) -> str:
    wrote = f"Wrote {manifest['count']:,} vectors of width {manifest['dim']} to {manifest['out']}."
    if details := manifest.get("details"):
        return f"{wrote} Details are stored too, with a weight of {details['weight']:.3g}."
    return wrote
