"""A gallery as `search` and `eval` take it."""

from pathlib import Path

from nearkin.data.catalog import Catalog
from nearkin.data.columns import Indices
from nearkin.data.readers import Data, is_path
from nearkin.embedding.encoder import Vectors
from nearkin.embedding.folder import is_embed_folder
from nearkin.errors import require
from nearkin.galleries.manifest import FOLDER
from nearkin.galleries.originals import catalog_of
from nearkin.galleries.snapshot import Follower
from nearkin.retrieval.stored import StoredVectors, VectorsInFolder
from nearkin.retrieval.weights import GalleryDetails


def open_embedded(data: Data) -> StoredVectors | None:
    """None unless it is an `embed` folder or a gallery."""
    if not is_path(data):
        return None
    if is_embed_folder(folder := Path(data)):
        return VectorsInFolder(folder)
    return _Enrolled(folder) if FOLDER.is_at(folder) else None


class _Enrolled(StoredVectors):
    """As the gallery was when this was made."""

    how_to_embed_again = "Run `nearkin gallery upgrade --embed-again` with this model."

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._snapshot = Follower(folder, "cpu").latest()
        require(self._snapshot.manifest.images, f"{folder} has no images yet.")
        self.name = str(folder)
        self.space_id = self._snapshot.manifest.space_id
        self.agreement = self._snapshot.encoder().metadata.agreement

    def vectors(self) -> Vectors:
        return self._snapshot.index.vectors_at(self._snapshot.index.live_rows)

    def records(self, rows: Indices | None = None) -> Catalog:
        live = self._snapshot.index.live_rows
        return catalog_of(self._snapshot, live if rows is None else live[rows])

    def stored_details(self) -> GalleryDetails:
        from nearkin.galleries.details import brought_up_to_date, read_details  # needs PyTorch

        details = brought_up_to_date(read_details(self._folder), self._snapshot)
        return GalleryDetails(details.index, details.weight)
