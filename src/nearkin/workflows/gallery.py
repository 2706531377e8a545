"""The `gallery` command's actions, each of which is a method of `Gallery`."""

from collections import Counter
from pathlib import Path
from typing import Any

from nearkin.data.csv_files import write_csv
from nearkin.data.images.resizing import Size
from nearkin.data.readers import Data
from nearkin.data.readers.options import ReadOptions
from nearkin.data.skipped import SKIPPED_FILE, list_skipped
from nearkin.embedding.model import load
from nearkin.errors import require
from nearkin.galleries.adding import check_labelled, read_incoming
from nearkin.galleries.detectors import chosen_detector
from nearkin.galleries.gallery import Gallery
from nearkin.galleries.local.folder import LOST_FILE
from nearkin.galleries.places import Place, place_of
from nearkin.progress import log


def manage_gallery(action: str, gallery: str, device: str = "auto", **given: Any) -> dict[str, Any]:
    """What the action did, with the gallery's `info` after it."""
    done: dict[str, Any] = {}
    if action == "add":
        done = _add(place_of(gallery), device, **given)
    opened = Gallery.open(gallery, device=device)
    if action == "check":
        return opened.check()
    if action == "history":
        return {"changes": opened.history(**given)}
    if action == "review":
        return _review(opened, **given)
    if action == "copy":
        return _copy(opened, **given)
    if action == "export":
        done = {"exported": opened.export(**given)["count"]}
    elif action == "remove":
        done = {"removed": opened.remove(**given)}
    elif action == "relabel":
        done = {"relabelled": opened.relabel(**given)}
    elif action == "describe":
        done = opened.describe(**given)
    elif action == "upgrade":
        done = opened.upgrade(**given)
    elif action == "undo":
        done = {"undone": opened.undo(**given)}
    elif action == "calibrate":
        opened.calibrate(**given)
    elif action == "reindex":
        opened.reindex()
    info = opened.info()
    if info["warning"] and info["images"]:
        log.warning(info["warning"])
    return done | info


def _add(
    place: Place,
    device: str,
    data: Data,
    model: str | None = None,
    size: int | str | Size | None = None,
    labels: str | None = None,
    detector: str | None = None,
    whole: bool = False,
    force: bool = False,
    **reading: Any,
) -> dict[str, Any]:
    require(model or size is None, "--size is for the --model that creates a gallery.")
    incoming = read_incoming(data, labels, ReadOptions.parse(**reading))
    check_labelled(incoming)  # before a gallery is made
    chosen = chosen_detector(detector)
    if model and not place.holds_gallery():
        gallery = Gallery.create(place, model, size=size, device=device)
    else:
        gallery = Gallery.open(place, device=device)
        if model:
            _check_same_space(gallery, model, size)
    added = gallery.add(incoming, detector=chosen, whole=whole, force=force)
    list_skipped(place.listing(SKIPPED_FILE), list(added["skipped_images"].items()))
    added["repeats"] = [each for each in added["repeats"] if each["ignored"]]
    return {name: value for name, value in added.items() if not name.endswith("ids")}


def _review(gallery: Gallery, data: Data = None, **options: Any) -> dict[str, Any]:
    done = gallery.review.add(data, **options) if data else {}
    if data:
        list_skipped(gallery.place.listing(SKIPPED_FILE), list(done["skipped_images"].items()))
    queue = gallery.review.cases(limit=1)
    return done | {"cases": queue["total"], "waiting": queue["photos"]}


def _copy(gallery: Gallery, to: str, salvage: bool = False) -> dict[str, Any]:
    done = gallery.copy(to, salvage=salvage)
    if lost := done["lost"]:
        header = ("id", "path", "label", "part")
        rows = (["" if each[name] is None else each[name] for name in header] for each in lost)
        write_csv(Path(to, LOST_FILE), header, rows)
        parts = Counter(each["part"] for each in lost)
        listed = ", ".join(f"{part} ({count:,})" for part, count in parts.items())
        log.warning(
            f"The copy lacks what was damaged: {listed}. {Path(to, LOST_FILE)} lists it. Keep "
            f"{gallery.place} until you have those images again."
        )
    return {"copied": done["images"], **done}


def _check_same_space(gallery: Gallery, model: str, size: int | str | Size | None) -> None:
    require(
        load(model, size=size, device="cpu").space_id == gallery.info()["space_id"],
        f"{gallery.place} has another model. Leave out --model, or move it to this one with "
        "`nearkin gallery upgrade`.",
    )
    log.info("The gallery exists, and goes on with its own copy of the model.")
