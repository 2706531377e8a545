"""Answer and enrol over HTTP, with a page to try it in a browser."""

from typing import Any

import nearkin
from nearkin.cli.common import add_device, add_gallery, add_match_details
from nearkin.cli.parser import Parser


def add_arguments(parser: Parser) -> None:
    parser.introduce("nearkin serve known/ --port 8000")
    add = parser.add_argument
    add_gallery(parser)
    add(
        "--host",
        metavar="H",
        help="The address to listen on. Default: 127.0.0.1. Any other needs a token.",
    )
    add("--port", type=int, metavar="N", help="The port; 0 takes any free one. Default: 8000.")
    add("--token", metavar="TEXT", help="A token with the role admin. Default: $NEARKIN_TOKEN.")
    add(
        "--tokens",
        metavar="FILE",
        help="A table with the columns name, role and token. A role is ask, enrol or admin.",
    )
    add(
        "--allow-origin",
        action="append",
        metavar="URL",
        help="Another site whose pages may use the server. Repeat it for several.",
    )
    add(
        "--keep-for-review",
        action="store_true",
        help="Keep unknown and doubtful photos for the page's review queue.",
    )
    add("--review-mb", type=float, metavar="MB", help="The most that is kept. Default: 1000.")
    add("--review-days", type=float, metavar="N", help="How long a photo is kept. Default: 30.")
    add("--max-upload-mb", type=float, metavar="MB", help="The largest request. Default: 25.")
    add("--max-megapixels", type=float, metavar="N", help="The largest image. Default: 50.")
    add("--max-waiting", type=int, metavar="N", help="Uploads in hand before a 503. Default: 64.")
    add(
        "--log-format",
        choices=("text", "json"),
        help="json also logs each request. Default: text.",
    )
    add_match_details(parser)
    add_device(parser)


def run(**arguments: Any) -> dict[str, Any]:
    nearkin.serve(**arguments)
    return {}


def describe(_: dict[str, Any]) -> str:
    return "The server has stopped."
