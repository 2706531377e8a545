"""Enrol images in a gallery, and look after it."""

from typing import Any

from nearkin.cli.common import (
    DATA_HELP,
    MODEL_HELP,
    WHOLE_HELP,
    add_device,
    add_embedding_options,
    add_gallery,
    add_json,
    add_model,
)
from nearkin.cli.parser import Parser
from nearkin.settings.values import ENCODING_HELP
from nearkin.wording import counted


def add_arguments(parser: Parser) -> None:
    parser.introduce("nearkin gallery add known/ herd/ --model run/", "nearkin gallery add --help")
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, add_own in _ACTIONS.items():
        action = actions.add_parser(name, help=add_own.__doc__, description=add_own.__doc__)
        add_gallery(action)
        add_own(action)
        add_json(action)


def _add(parser: Parser) -> None:
    """Enrol images. Adding an image again changes nothing."""
    parser.introduce(
        "nearkin gallery add known/ herd/ --model run/",
        "nearkin gallery add known/ new.jpg --label daisy",
    )
    add = parser.add_argument
    add("data", metavar="DATA", nargs="+", help=f"{DATA_HELP} Or a folder that `embed` wrote.")
    add("--model", metavar="MODEL", help=f"Creates the gallery. {MODEL_HELP}")
    add("--size", help="The input size, N or HxW, if MODEL is a bare backbone.")
    add("--label", dest="labels", metavar="NAME", help="The label of all these images.")
    add("--detector", metavar="DETECTOR", help="One to keep, which crops photos. none drops it.")
    add("--whole", action="store_true", help=WHOLE_HELP)
    add(
        "--force",
        action="store_true",
        help="Take vectors that the model does not fit well, and groups that the gallery knows.",
    )
    add_embedding_options(parser)


def _remove(parser: Parser) -> None:
    """Erase identities or single images."""
    parser.introduce("nearkin gallery remove known/ --label daisy bella")
    several: dict[str, Any] = {"nargs": "+", "action": "extend"}
    parser.add_argument(
        "--label", dest="labels", metavar="L", **several, help="Identities to erase."
    )
    parser.add_argument("--path", dest="paths", metavar="P", **several, help="Images to erase.")
    parser.add_argument("--id", dest="ids", type=int, metavar="N", **several, help="Ids to erase.")


def _review(parser: Parser) -> None:
    """Put photos in the review queue, and say how much waits there."""
    parser.introduce("nearkin gallery review known/ unlabelled/")
    add = parser.add_argument
    add("data", metavar="DATA", nargs="*", help="Photos, or a folder that `embed` wrote.")
    add("--whole", action="store_true", help="They are cropped already, so detect nothing.")
    add_embedding_options(parser)


def _relabel(parser: Parser) -> None:
    """Rename an identity, or merge it into another."""
    parser.introduce("nearkin gallery relabel known/ cow-17 daisy")
    parser.add_argument("old", metavar="OLD", help="The label that it has now.")
    parser.add_argument("new", metavar="NEW", help="Its new label, which may exist.")


def _describe(parser: Parser) -> None:
    """Set each identity's record, which answers carry, from a table."""
    parser.introduce("nearkin gallery describe known/ products.csv --lists stores")
    add = parser.add_argument
    add("records", metavar="TABLE", help="A `label` column, and a column for each field.")
    add("--lists", metavar="A,B", help="The columns whose cells are lists, as in north; south.")
    add("--replace", action="store_true", help="Also drop the fields that the table lacks.")
    add("--columns", metavar="NAMES", help="Another column as the label, as in label=sku.")
    add("--encoding", metavar="NAME", help=ENCODING_HELP)


def _calibrate(parser: Parser) -> None:
    """Fit the decision by which a photo is named."""
    parser.introduce("nearkin gallery calibrate known/ --false-accept-rate 0.05")
    add = parser.add_argument
    add("--strangers", metavar="DATA", help="Photos of identities that are not enrolled.")
    add(
        "--forget-strangers",
        dest="strangers",
        action="store_const",
        const=[],
        help="Drop the strangers that an earlier --strangers gave.",
    )
    add(
        "--false-accept-rate",
        type=float,
        metavar="F",
        help="The share of strangers' photos that may get a name. At first 0.01.",
    )
    add(
        "--details",
        choices=("auto", "on", "off"),
        help="Whether local details count. At first auto, which measures whether they help.",
    )
    add("--whole", action="store_true", help=WHOLE_HELP)
    add_embedding_options(parser)


def _upgrade(parser: Parser) -> None:
    """Move to another model, unless it is worse. The same command again resumes."""
    parser.introduce(
        "nearkin gallery upgrade known/ better-run/",
        "nearkin gallery upgrade known/ better-run/ --dry-run --on last-week/",
    )
    add_model(parser)
    add = parser.add_argument
    add("--dry-run", action="store_true", help="Only compare the models.")
    add("--on", metavar="DATA", help="Compare on these photos, which neither model trained on.")
    add(
        "--use-thumbnails", action="store_true", help="Where an image is gone, embed its thumbnail."
    )
    add(
        "--embed-again",
        action="store_true",
        help="Embed the images even if the model is in the gallery's space.",
    )
    add("--force", action="store_true", help="Switch even if the model does worse.")
    add_embedding_options(parser, images_help="Where the enrolled images have moved to.")


def _history(parser: Parser) -> None:
    """List the last changes, and who made them."""
    parser.introduce("nearkin gallery history known/")
    parser.add_argument("--count", type=int, metavar="N", help="How many to list. Default 20.")


def _undo(parser: Parser) -> None:
    """Take back the last change. What `remove` erased stays erased."""
    parser.introduce("nearkin gallery undo known/")
    parser.add_argument(
        "--change", type=int, metavar="N", help="Do nothing unless this change is the next to undo."
    )
    add_device(parser)


def _reindex(parser: Parser) -> None:
    """Make the index and the other caches again."""
    parser.introduce("nearkin gallery reindex known/")


def _check(parser: Parser) -> None:
    """Look for damage, and for images that seem mislabelled."""
    parser.introduce("nearkin gallery check known/")


def _copy(parser: Parser) -> None:
    """Back it up, or move it to or from PostgreSQL, also while in use."""
    parser.introduce("nearkin gallery copy known/ backup/")
    add = parser.add_argument
    add("to", metavar="TO", help="A new or empty folder, or a postgresql:// URL.")
    add("--salvage", action="store_true", help="Copy what is intact of a damaged gallery.")


def _export(parser: Parser) -> None:
    """Write the vectors and records as an `embed` folder."""
    parser.introduce("nearkin gallery export known/ --out vectors/")
    parser.add_argument("--out", metavar="DIR", required=True, help="The folder to write.")


def _info(parser: Parser) -> None:
    """Say what a gallery holds, and how far its threshold can be trusted."""
    parser.introduce("nearkin gallery info known/")


_ACTIONS = {
    "add": _add,
    "remove": _remove,
    "relabel": _relabel,
    "describe": _describe,
    "review": _review,
    "calibrate": _calibrate,
    "upgrade": _upgrade,
    "history": _history,
    "undo": _undo,
    "check": _check,
    "copy": _copy,
    "export": _export,
    "reindex": _reindex,
    "info": _info,
}
_COUNTS = {
    "added": "Added {}.",
    "already_enrolled": "Found {} enrolled already, and left unchanged.",
    "queued": "Queued {}.",
    "already_queued": "Found {} in the queue already.",
    "removed": "Removed {}.",
    "relabelled": "Relabelled {}.",
    "embedded": "Embedded {} again.",
    "copied": "Copied {}.",
    "exported": "Exported {}.",
}


def run(**arguments: Any) -> dict[str, Any]:
    from nearkin.workflows.gallery import manage_gallery

    return manage_gallery(**arguments)


def describe(summary: dict[str, Any]) -> str:
    if "damage" in summary:
        return _describe_check(summary)
    if summary.get("switched") is False:
        return _describe_dry_run(summary["comparison"])
    if "changes" in summary:
        return "\n".join(map(_describe_change, summary["changes"])) or "It has no history yet."
    if "waiting" in summary:
        return _describe_review(summary)
    done = _describe_counts(summary)
    if "described" in summary:
        done = [f"Changed {counted(summary['described'], 'record')}."]
        done += [f"Found {same:,} as given already."] if (same := summary["unchanged"]) else []
    if line := summary.get("undone"):
        verb = "Took back" if line["is_undone"] else "Passed over"
        done = [f"{verb} change {line['change']}: {line['description']}"]
    held = f"{counted(summary['images'], 'image')} of {counted(summary['labels'], 'label')}"
    detector = ", and a detector" if summary["detector"] else ""
    first = " ".join([*done, f"The gallery holds {held}{detector}."])
    return "\n".join(
        [first, summary["description"], *_describe_suspects(summary.get("suspects", []))]
    )


def _describe_dry_run(comparison: dict[str, Any] | None) -> str:
    found = comparison or {"description": "Too few images match to compare the models."}
    outcome = "be refused" if found.get("is_worse") else "go ahead"
    return f"{found['description']}\nNothing was changed. The upgrade would {outcome}."


def _describe_counts(summary: dict[str, Any]) -> list[str]:
    return [t.format(counted(summary[k], "image")) for k, t in _COUNTS.items() if summary.get(k)]


def _describe_review(summary: dict[str, Any]) -> str:
    cases, photos = counted(summary["cases"], "case"), counted(summary["waiting"], "waiting photo")
    held = f"The review queue holds {cases}, with {photos}. `nearkin serve` shows them."
    return " ".join([*_describe_counts(summary), held])


def _describe_change(line: dict[str, Any]) -> str:
    by = f" By {line['by']}." if line["by"] else ""
    undone = " (undone)" if line["is_undone"] else ""
    return f"{line['change']:>5}  {line['time']}  {line['description']}{by}{undone}"


def _describe_check(found: dict[str, Any]) -> str:
    problems: dict[str, list[str]] = {}
    for each in found["damage"]:
        problems.setdefault(each["advice"], []).append(each["problem"])
    lines = [line for advice, own in problems.items() for line in (*own, advice)]
    return "\n".join([*(lines or ["Found no damage."]), *_describe_suspects(found["suspects"])])


def _describe_suspects(suspects: list[dict[str, Any]]) -> list[str]:
    advice = "Calibration leaves these out. `nearkin gallery remove --id` erases an enrolled one."
    return [*map(_describe_suspect, suspects), advice] if suspects else []


def _describe_suspect(suspect: dict[str, Any]) -> str:
    name, likelier = suspect["path"] or "A vector", suspect["likelier_label"]
    if suspect["id"] < 0:
        return f"{name} was given as a stranger, and is now enrolled as {likelier}."
    enrolled = f"{name} (id {suspect['id']}) is enrolled as {suspect['label']}"
    return f"{enrolled}, and looks like {likelier}."
