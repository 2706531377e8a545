"""Copying a gallery from one place to another."""

from contextlib import closing
from dataclasses import dataclass

from nearkin.errors import require
from nearkin.galleries.backend import Backend, Loss, View
from nearkin.galleries.places import Place
from nearkin.galleries.transferring import transfer
from nearkin.progress import log

_HISTORY = "the history, and so undo"
_PREVIOUS = "the previous model"
_UNFINISHED = "an unfinished upgrade"


@dataclass(frozen=True)
class Copied:
    """See `Gallery.copy`."""

    lost: list[Loss]
    left_behind: list[str]


def copy_gallery(source: Backend, origin: Place, target: Place, salvage: bool) -> Copied:
    """Between two folders it is the whole database, and otherwise its `Contents`."""
    target.check_is_free()
    if salvage:
        require(
            origin.folder and target.folder,
            "--salvage goes from a folder to a folder, which you can then copy on. For a gallery "
            "in PostgreSQL, restore the database from a backup.",
        )
        assert target.folder
        losses = source.salvage_to(target.folder)
        with closing(target.open()) as salvaged:
            salvaged.reindex()
        return Copied(losses, [_HISTORY, _PREVIOUS])
    if target.folder:
        source.copy_to(target.folder)
    else:
        transfer(source, target.fill)
    if origin.folder and target.folder:
        return Copied([], [])
    left_behind = source.read(_beside_contents)
    log.info(f"The copy has all images and records. It lacks {'; '.join(left_behind)}.")
    return Copied([], left_behind)


def _beside_contents(view: View) -> list[str]:
    parts = {_HISTORY: True, _PREVIOUS: view.previous(), _UNFINISHED: view.staged_models()}
    return [name for name, is_there in parts.items() if is_there]
