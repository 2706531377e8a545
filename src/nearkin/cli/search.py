"""Find the gallery images that are nearest to a query."""

from typing import Any

from nearkin.cli.common import add_details, add_embedding_options, add_model
from nearkin.cli.parser import Parser

_MARKS = {True: "match  ", False: "unknown", None: ""}


def add_arguments(parser: Parser) -> None:
    parser.introduce(
        "nearkin search run/ vectors/ new.jpg --html found.html",
        common="-k --html --threshold --match-details --size --columns --json",
    )
    add_model(parser)
    parser.add_argument(
        "gallery", metavar="GALLERY", help="Images, a gallery, or a folder that `embed` wrote."
    )
    parser.add_argument("query", metavar="QUERY", help="An image, or a folder or table of them.")
    parser.add_argument("-k", type=int, metavar="N", help="Results for each query. Default: 5.")
    parser.add_argument("--html", metavar="FILE", help="Also write a page with thumbnails.")
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="T",
        help="The cosine from which it is a match. Default: the model's; a gallery decides.",
    )
    add_details(parser)
    add_embedding_options(parser)


def describe(found: dict[str, Any]) -> str:
    lines = []
    for query in found["queries"]:
        name = f": {query['label'] or 'unknown'}" if "label" in query else ""
        lines.append(query["path"] + name)
        for result in query["results"]:
            cells = (
                f"{result['score']:8.3f}",
                f"details {result['evidence']:.1f}" if "details" in found else "",
                _MARKS[result["match"]],
                result["label"],
                result["path"],
            )
            lines.append("  ".join(filter(None, cells)))
    return "\n".join(lines)
