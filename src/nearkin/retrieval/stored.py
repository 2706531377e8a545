"""Images that are embedded already, as `search` and `eval` take them."""

from abc import ABC, abstractmethod
from pathlib import Path

from nearkin.data.catalog import Catalog
from nearkin.data.columns import Indices
from nearkin.distributed.messages import on_leader
from nearkin.embedding.encoder import Vectors
from nearkin.embedding.folder import DETAILS_FILE, MANIFEST_FILE, read_embed_folder
from nearkin.embedding.model import Model
from nearkin.errors import InputError, require
from nearkin.matching.index_file import load_index, save_index
from nearkin.models.agreement import Agreement, doubt_between
from nearkin.progress import log
from nearkin.retrieval.weights import GalleryDetails, Weight


class StoredVectors(ABC):
    """`space_id` and `agreement` are those of the model that embedded them."""

    name: str
    space_id: str
    agreement: Agreement | None
    how_to_embed_again: str

    @abstractmethod
    def vectors(self) -> Vectors: ...

    @abstractmethod
    def records(self, rows: Indices | None = None) -> Catalog:
        """Of all the vectors, or of some. Reading all of a million takes seconds."""

    @abstractmethod
    def stored_details(self) -> GalleryDetails | None: ...

    def vectors_for(self, model: Model) -> Vectors:
        """The vectors, if the model is in their space."""
        fix = self.how_to_embed_again
        require(
            self.space_id == model.space_id,
            f"{self.name} was embedded by another model, so its vectors mean nothing to this one. "
            + fix,
        )
        if doubt := doubt_between(model.metadata.agreement, self.agreement):
            log.warning(f"{self.name} was embedded by a related model. {doubt} {fix}")
        return self.vectors()


class VectorsInFolder(StoredVectors):
    """What `embed` wrote."""

    how_to_embed_again = "Run `nearkin embed` again with this model."

    def __init__(self, folder: Path) -> None:
        self._folder = read_embed_folder(folder)
        self.name = str(folder)
        self.space_id = self._folder.space_id
        self.agreement = self._folder.agreement

    def vectors(self) -> Vectors:
        return self._folder.vectors

    def records(self, rows: Indices | None = None) -> Catalog:
        return self._folder.catalog if rows is None else self._folder.records_of(rows)

    def stored_details(self) -> GalleryDetails | None:
        path, manifest = self._folder.path, self._folder.manifest
        if "details" not in manifest:
            return None
        again = "Run `nearkin embed --match-details` again."
        try:
            index = load_index(path / DETAILS_FILE)
        except InputError as error:
            raise InputError(f"{error} {again}") from error
        weight = Weight.from_json(manifest["details"])
        if weight is None or index.images != manifest.get("count"):
            raise InputError(f"{path / MANIFEST_FILE} does not describe {DETAILS_FILE}. {again}")
        return GalleryDetails(index, weight)


def write_details(path: Path, details: GalleryDetails) -> object:
    """What `embed --match-details` adds to a folder. Returns the manifest's entry. Collective."""
    on_leader(lambda: save_index(path, details.index))
    return details.weight.as_json()
