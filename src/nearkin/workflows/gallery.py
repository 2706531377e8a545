"""The `gallery` command's actions, each of which is a method of `Gallery`."""

from pathlib import Path
from typing import Any

from nearkin.data.images.resizing import Size
from nearkin.data.readers import Data
from nearkin.data.readers.options import ReadOptions
from nearkin.data.skipped import SKIPPED_FILE, list_skipped
from nearkin.errors import require
from nearkin.galleries.adding import check_labelled, read_batches
from nearkin.galleries.gallery import Gallery
from nearkin.galleries.manifest import MANIFEST_FILE
from nearkin.progress import log


def manage_gallery(action: str, gallery: str, device: str = "auto", **given: Any) -> dict[str, Any]:
    """What the action did, with the gallery's `info` after it."""
    done: dict[str, Any] = {}
    if action == "add":
        done = _add(Path(gallery), device, **given)
    opened = Gallery.open(gallery, device=device)
    if action == "remove":
        done = {"removed": opened.remove(**given)}
    elif action == "relabel":
        done = {"relabelled": opened.relabel(**given)}
    elif action == "upgrade":
        done = opened.upgrade(**given)
    elif action == "calibrate":
        opened.calibrate(**given)
    elif action == "reindex":
        opened.reindex()
    info = opened.info()
    if info["warning"] and info["images"]:
        log.warning(info["warning"])
    return done | info


def _add(
    folder: Path,
    device: str,
    data: Data,
    model: str | None = None,
    size: int | str | Size | None = None,
    labels: str | None = None,
    force: bool = False,
    **reading: Any,
) -> dict[str, Any]:
    require(model or size is None, "--size is for the --model that creates a gallery.")
    batches = read_batches(data, labels, ReadOptions.parse(**reading))
    check_labelled(batches)  # before a folder is made
    if model and not (folder / MANIFEST_FILE).exists():
        gallery = Gallery.create(folder, model, size=size, device=device)
    else:
        gallery = Gallery.open(folder, device=device)
        if model:
            _check_same_space(gallery, model, size)
    added = gallery.add(batches, force=force)
    list_skipped(folder / SKIPPED_FILE, list(added["skipped_images"].items()))
    return {name: value for name, value in added.items() if not name.endswith("ids")}


def _check_same_space(gallery: Gallery, model: str, size: int | str | Size | None) -> None:
    from nearkin.embedding.model import load  # needs PyTorch

    require(
        load(model, size=size, device="cpu").space_id == gallery.info()["space_id"],
        f"{gallery.folder} has another model. Leave out --model, or move it to this one with "
        "`nearkin gallery upgrade`.",
    )
    log.info("The gallery exists, and goes on with its own copy of the model.")
