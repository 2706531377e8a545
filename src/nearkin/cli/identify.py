"""Say which enrolled identity each photo shows, or that it is unknown."""

from typing import Any

import nearkin
from nearkin.cli.common import add_embedding_options, add_gallery, add_match_details
from nearkin.cli.parser import Parser
from nearkin.settings.values import parse_conditions


def add_arguments(parser: Parser) -> None:
    parser.introduce(
        "nearkin identify known/ new.jpg",
        common="-k --where --together --threshold --match-details --columns --json",
    )
    add = parser.add_argument
    add_gallery(parser)
    add("query", metavar="QUERY", nargs="+", help="Images, or folders or tables of them.")
    add("-k", type=int, metavar="N", help="Candidates for each photo. Default: 5.")
    add("--where", action="append", metavar="COLUMN=VALUE", help="Use only such enrolled images.")
    add("--together", action="store_true", help="One answer for all photos, or for each group.")
    add(
        "--threshold",
        type=float,
        metavar="T",
        help="Name a photo by its score alone, from this one up.",
    )
    add_match_details(parser)
    add_embedding_options(parser)


def run(where: tuple[str, ...] = (), **arguments: Any) -> dict[str, Any]:
    return nearkin.identify(**arguments, where=parse_conditions(where))


def describe(found: dict[str, Any]) -> str:
    return "\n".join(map(_line, found["results"]))


def _line(result: dict[str, Any]) -> str:
    scored = [f"{each['label']} {each['score']:.3f}" for each in result["candidates"]]
    if result["label"] is not None:
        others = f"  (then {', '.join(scored[1:])})" if scored[1:] else ""
        return f"{result['path']}: {scored[0]}{others}"
    why = f"nearest: {', '.join(scored)}" if scored else result["reason"]
    return f"{result['path']}: unknown  ({why})"
