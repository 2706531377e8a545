"""The arguments that several commands share."""

import argparse

from nearkin.settings.train import DEVICES, WORKERS_HELP
from nearkin.settings.values import COLUMNS_HELP, ENCODING_HELP, IMAGES_HELP, UNKNOWN_LABELS_HELP

DATA_HELP = "A folder, table or archive of images, or a video, on disk or at a URL."
WHOLE_HELP = "The images are cropped already, so leave out the gallery's detector."
MODEL_HELP = "A run or checkpoint folder, a model file, or a backbone: timm:NAME, OWNER/NAME."


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")


def add_gallery(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "gallery", metavar="GALLERY", help="A folder, or postgresql://HOST/DATABASE?gallery=NAME."
    )


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("--size", help="The input size, N or HxW, if MODEL is a bare backbone.")


def add_embedding_options(parser: argparse.ArgumentParser, images_help: str = IMAGES_HELP) -> None:
    add_reading_options(parser, images_help)
    add_device(parser)


def add_reading_options(parser: argparse.ArgumentParser, images_help: str = IMAGES_HELP) -> None:
    parser.add_argument("--columns", metavar="NAMES", help=COLUMNS_HELP)
    parser.add_argument("--images", metavar="DIR", help=images_help)
    parser.add_argument("--unknown-labels", metavar="A,B", help=UNKNOWN_LABELS_HELP)
    parser.add_argument("--encoding", metavar="NAME", help=ENCODING_HELP)


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", choices=DEVICES, help="Where to compute. auto takes a GPU if there is one."
    )


def add_processes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--processes", type=int, metavar="N", help="Local processes to start.")


def add_workers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workers", type=int, metavar="N", help=WORKERS_HELP)


def add_dim(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dim", type=int, metavar="N", help="Keep the first N features.")


def add_match_details(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--match-details", action="store_true", help="Also compare local details, such as stripes."
    )


def add_details(parser: argparse.ArgumentParser) -> None:
    add_match_details(parser)
    parser.add_argument(
        "--details-weight",
        type=float,
        metavar="W",
        help="How much details count beside the cosine. Default: fitted.",
    )
