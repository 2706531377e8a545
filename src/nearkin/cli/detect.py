"""Find the things in whole photos and videos, and write their boxes as a table."""

from typing import Any

from nearkin.cli.common import DATA_HELP, add_embedding_options
from nearkin.cli.parser import Parser
from nearkin.wording import counted, some_of


def add_arguments(parser: Parser) -> None:
    parser.introduce(
        "nearkin detect detector/ photos/ --out boxes.csv",
        "nearkin detect facebook/detr-resnet-50 photos/ --out boxes.csv",
        "nearkin detect detector/ yard.mp4 --out tracks.csv",
        common="--threshold --columns --device --json",
    )
    parser.add_argument(
        "detector",
        metavar="DETECTOR",
        help="A run of train-detector, its ONNX file, or a transformers detector: OWNER/NAME.",
    )
    parser.add_argument("data", metavar="DATA", nargs="+", help=DATA_HELP)
    parser.add_argument(
        "--out", metavar="TABLE.csv", required=True, help="The table, which is DATA in its turn."
    )
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="SCORE",
        help="The least score of a box, from 0 to 1. Default: the detector's own.",
    )
    add_embedding_options(parser)


def describe(result: dict[str, Any]) -> str:
    things, images = counted(result["boxes"], "thing"), counted(result["images"], "image")
    lines = [f"Found {things} in {images}, and wrote {result['out']}."]
    if empty := result["empty"]:
        lines.append(f"Nothing scored {result['threshold']:g} or more in {some_of(empty)}.")
    return "\n".join(lines)
