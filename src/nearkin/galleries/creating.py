"""Making an empty gallery."""

from pathlib import Path
from typing import TYPE_CHECKING

from nearkin.errors import require
from nearkin.files import PARTIAL, make_folder, sync
from nearkin.galleries.calibration import Calibration
from nearkin.galleries.changes import writers_lock
from nearkin.galleries.encoders import save_copy
from nearkin.galleries.manifest import (
    INDEX_FOLDER,
    MANIFEST_FILE,
    Manifest,
    new_name,
    write_manifest,
)
from nearkin.galleries.snapshot import checksum_of
from nearkin.galleries.store import create_store, import_lancedb
from nearkin.outputs import LOCK_FILE

if TYPE_CHECKING:
    from nearkin.embedding.model import Model

_BEGUN = f".gallery{PARTIAL}"  # says that the folder's files are those of a killed attempt


def create_gallery(folder: Path, model: "Model") -> None:
    import_lancedb()
    _check_free(folder)
    make_folder(folder)
    with writers_lock(folder):
        _check_free(folder)
        (folder / _BEGUN).touch()
        name = save_copy(model, folder / f"model-{new_name()}")
        table = new_name()
        create_store(folder, table, model.dim)
        (folder / INDEX_FOLDER).mkdir(exist_ok=True)
        checksum = checksum_of(folder / name)
        write_manifest(
            folder, Manifest(model.space_id, model.dim, name, checksum, table, Calibration())
        )
        (folder / _BEGUN).unlink()
        sync(folder.resolve().parent)


def _check_free(folder: Path) -> None:
    require(not folder.is_file(), f"{folder} is a file. Give a new or empty folder.")
    require(
        not (folder / MANIFEST_FILE).exists(),
        f"{folder} is a gallery already. Open it, or give a new or empty folder.",
    )
    names = {path.name for path in folder.glob("*")} - {LOCK_FILE}
    require(
        not names or _BEGUN in names,
        f"{folder} is not empty and is not a gallery. Give a new or empty folder.",
    )
