"""Train, measure, enrol and identify on synthetic images, with no download."""

from typing import Any

from nearkin.cli import identify, train
from nearkin.cli.parser import Parser


def add_arguments(parser: Parser) -> None:
    parser.introduce("nearkin demo --out runs/demo")
    parser.add_argument("--out", metavar="RUN", help="The run folder. Default: runs/demo.")


def describe(summary: dict[str, Any]) -> str:
    lines = ["These beetles are synthetic, and easier than real photos.", train.describe(summary)]
    if found := summary.get("gallery"):
        lines += [
            f"Enrolled {found['labels']} new beetles in {found['folder']}. It named "
            f"{found['named']} of their {found['known_photos']} new photos, and turned away "
            f"{found['turned_away']} of {found['strangers']} strangers. For example:",
            identify.describe({"results": found["examples"]}),
        ]
    if whole := summary.get("whole_photo"):
        lines += [
            "A detector then found each beetle in a whole photo, where one is a stranger:",
            identify.describe(whole),
            f"Open {whole['picture']} to see them, boxed and named.",
        ]
    return "\n".join(lines)
