"""Say which enrolled identity each photo, object or track shows, or that it is unknown."""

from typing import Any

import nearkin
from nearkin.cli.common import WHOLE_HELP, add_embedding_options, add_gallery, add_match_details
from nearkin.cli.parser import Parser
from nearkin.settings.values import parse_conditions


def add_arguments(parser: Parser) -> None:
    parser.introduce(
        "nearkin identify known/ new.jpg",
        "nearkin identify known/ yard.mp4 --draw named/",
        common="-k --where --together --repeats --draw --threshold --columns --json",
    )
    add = parser.add_argument
    add_gallery(parser)
    add("query", metavar="QUERY", nargs="+", help="Images or videos, or folders or tables of them.")
    add("-k", type=int, metavar="N", help="Candidates for each photo. Default: 5.")
    add("--where", action="append", metavar="COLUMN=VALUE", help="Use only such enrolled images.")
    add("--together", action="store_true", help="One answer for all photos, or for each group.")
    add(
        "--threshold",
        type=float,
        metavar="T",
        help="Name a photo by its score alone, from this one up.",
    )
    add("--whole", action="store_true", help=WHOLE_HELP)
    add("--repeats", action="store_true", help="Labels are kinds, so a frame may show one twice.")
    add("--draw", metavar="DIR", help="Write copies with the boxes and names drawn on them.")
    add("--mot", metavar="FILE", help="Write a video's tracks in the MOT format.")
    add_match_details(parser)
    add_embedding_options(parser)


def run(where: tuple[str, ...] = (), **arguments: Any) -> dict[str, Any]:
    return nearkin.identify(**arguments, where=parse_conditions(where))


def describe(found: dict[str, Any]) -> str:
    return "\n".join(map(_line, found["results"])) or "Nothing was found."


def _line(result: dict[str, Any]) -> str:
    scored = [f"{each['label']} {each['score']:.3f}" for each in result["candidates"]]
    if result["label"] is not None:
        others = f"  (then {', '.join(scored[1:])})" if scored[1:] else ""
        return f"{_subject(result)}: {scored[0]}{others}"
    why = f"nearest: {', '.join(scored)}" if scored else result["reason"]
    if result["reason"] == "name taken":
        why = f"a surer one has its name, which --repeats allows; {why}"
    return f"{_subject(result)}: unknown  ({why})"


def _subject(result: dict[str, Any]) -> str:
    from nearkin.data.boxes import box_text  # slow to import

    if "track" in result:
        frames = f"frames {result['first_frame']}–{result['last_frame']}"
        return f"{result['path']}, track {result['track']}, {frames}"
    return f"{result['path']} {box_text(result['box'])}".rstrip()
