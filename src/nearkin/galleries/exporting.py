"""A gallery's vectors and records as an `embed` folder, which other programs can read."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nearkin.data.catalog import Catalog, Record
from nearkin.data.csv_files import write_csv
from nearkin.data.images.in_memory import ListSource
from nearkin.data.storage.locations import join, locate
from nearkin.distributed.ranks import alone
from nearkin.embedding.folder import GALLERY_FILE, EmbedManifest, write_embed_folder
from nearkin.embedding.model import Model
from nearkin.errors import require
from nearkin.galleries.backend import Entry, View
from nearkin.galleries.nearest import in_chunks
from nearkin.progress import log
from nearkin.wording import counted


def export_gallery(view: View, model: Model, folder: Path) -> EmbedManifest:
    ids = view.ids()
    require(len(ids), "The gallery has no images yet.")
    entries, columns = view.entries(ids), sorted(view.columns())

    def list_ids(new: Path) -> None:
        cells = (map(entry.other_cells.get, columns, [""] * len(columns)) for entry in entries)
        rows = ((number, *own) for number, own in zip(ids.tolist(), cells, strict=True))
        write_csv(new / GALLERY_FILE, ("gallery_id", *columns), rows)

    if uploads := sum(bool(entry.digest and not entry.root) for entry in entries):
        log.info(f"The pictures of {counted(uploads, 'upload')} stay in the gallery alone.")
    with alone():
        return write_embed_folder(
            folder,
            _catalog_of(entries, folder),
            map(view.vectors, in_chunks(ids)),
            model.dim,
            model.space_id,
            agreement=model.metadata.agreement,
            add_files=list_ids,
        )


def _catalog_of(entries: Sequence[Entry], folder: Path) -> Catalog:
    """An `embed` folder has one root. Where the images have several, their paths become whole."""
    roots = {entry.root for entry in entries} - {""}
    root, records = None, [entry.record for entry in entries]
    if len(roots) == 1:
        root = locate(roots.pop())
    elif roots:
        root, records = folder, list(map(_with_whole_path, entries))
    return replace(Catalog.of_source(ListSource([], "images"), records), root=root)


def _with_whole_path(entry: Entry) -> Record:
    record, root, _ = entry
    return record._replace(path=str(join(locate(root), record.path))) if root else record
