"""Enrol images in a gallery, and look after it."""

import argparse
from typing import Any

from nearkin.cli.common import (
    DATA_HELP,
    MODEL_HELP,
    add_device,
    add_embedding_options,
    add_gallery,
    add_json,
    add_model,
)
from nearkin.wording import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, add_own in _ACTIONS.items():
        action = actions.add_parser(name, help=add_own.__doc__, description=add_own.__doc__)
        add_json(action)
        add_gallery(action)
        add_own(action)


def _add(parser: argparse.ArgumentParser) -> None:
    """Enrol images. Adding an image again changes nothing."""
    add = parser.add_argument
    add("data", metavar="DATA", nargs="+", help=f"{DATA_HELP} Or a folder that `embed` wrote.")
    add("--model", metavar="MODEL", help=f"Creates the gallery. {MODEL_HELP}")
    add("--size", help="The input size of timm:NAME: N or HxW.")
    add("--label", dest="labels", metavar="NAME", help="The label of all these images.")
    add("--force", action="store_true", help="Take vectors that the model does not fit well.")
    add_embedding_options(parser)


def _remove(parser: argparse.ArgumentParser) -> None:
    """Erase identities or single images."""
    several: dict[str, Any] = {"nargs": "+", "action": "extend"}
    parser.add_argument("--label", dest="labels", metavar="L", **several, help="Identities.")
    parser.add_argument("--path", dest="paths", metavar="P", **several, help="Images by path.")
    parser.add_argument("--id", dest="ids", type=int, metavar="N", **several, help="Images by id.")


def _relabel(parser: argparse.ArgumentParser) -> None:
    """Rename an identity, or merge it into another."""
    parser.add_argument("old", metavar="OLD", help="Its label.")
    parser.add_argument("new", metavar="NEW", help="Its new label, which may exist.")


def _calibrate(parser: argparse.ArgumentParser) -> None:
    """Set the threshold from which a photo is named."""
    add = parser.add_argument
    add("--strangers", metavar="DATA", help="Photos of identities that are not enrolled.")
    add("--forget-strangers", dest="strangers", action="store_const", const=[], help="Drop those.")
    add(
        "--false-accept-rate",
        type=float,
        metavar="F",
        help="The share of strangers' photos that may get a name. At first 0.01.",
    )
    add_embedding_options(parser)


def _upgrade(parser: argparse.ArgumentParser) -> None:
    """Move to another model. The same command again resumes."""
    add_model(parser)
    add = parser.add_argument
    add("--images", metavar="DIR", help="Where the enrolled images have moved to.")
    add("--use-thumbnails", action="store_true", help="Embed those of images that are gone.")
    add("--embed-again", action="store_true", help="Also if the model is in the gallery's space.")
    add("--force", action="store_true", help="Also if the model does worse.")
    add_device(parser)


def _reindex(parser: argparse.ArgumentParser) -> None:
    """Build a damaged index again."""


def _info(parser: argparse.ArgumentParser) -> None:
    """Say what a gallery holds, and how far its threshold can be trusted."""


_ACTIONS = {
    "add": _add,
    "remove": _remove,
    "relabel": _relabel,
    "calibrate": _calibrate,
    "upgrade": _upgrade,
    "reindex": _reindex,
    "info": _info,
}
_COUNTS = {
    "added": "Added {}.",
    "already_enrolled": "Found {} enrolled already.",
    "removed": "Removed {}.",
    "relabelled": "Relabelled {}.",
    "embedded": "Embedded {} again.",
}


def run(**arguments: Any) -> dict[str, Any]:
    from nearkin.workflows.gallery import manage_gallery

    return manage_gallery(**arguments)


def describe(summary: dict[str, Any]) -> str:
    done = [t.format(counted(summary[k], "image")) for k, t in _COUNTS.items() if summary.get(k)]
    held = f"{counted(summary['images'], 'image')} of {counted(summary['labels'], 'label')}"
    return " ".join([*done, f"The gallery holds {held}.\n{summary['description']}"])
