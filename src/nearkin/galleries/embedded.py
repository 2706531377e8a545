"""Images that are embedded already, as `search` and `eval` take them."""

import warnings
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from nearkin.data.catalog import Catalog
from nearkin.data.columns import Indices
from nearkin.data.images.decoding import Unreadable
from nearkin.data.readers import Data, is_path
from nearkin.embedding import folder as store
from nearkin.embedding.model import Model
from nearkin.errors import InputError, require
from nearkin.evaluation.weight_fitting import prepare_gallery
from nearkin.galleries.details import brought_up_to_date, read_details
from nearkin.galleries.manifest import FOLDER
from nearkin.galleries.originals import catalog_of
from nearkin.galleries.snapshot import Follower
from nearkin.models.agreement import Agreement, doubt_between
from nearkin.progress import log
from nearkin.retrieval import stored_details
from nearkin.retrieval.weights import GalleryDetails, Weight


class Embedded(Protocol):
    folder: Path

    def records(self, rows: Indices | None = None) -> Catalog:
        """Of all the vectors, or of some. Reading all of a million takes seconds."""

    def vectors_for(self, model: Model) -> Tensor:
        """The model must be in their space."""

    def stored_details(self) -> GalleryDetails | None: ...


def open_embedded(data: Data) -> Embedded | None:
    """None unless it is an `embed` folder or a gallery."""
    if not is_path(data):
        return None
    if store.is_embed_folder(folder := Path(data)):
        return _EmbedFolder(folder)
    return _Enrolled(folder) if FOLDER.is_at(folder) else None


def gallery_details(
    model: Model, gallery: Catalog, vectors: Tensor, embedded: Embedded | None, weight: float | None
) -> GalleryDetails:
    """Those that are stored, if any. Otherwise they are found. Collective."""
    if embedded is None:
        return prepare_gallery(model.metadata, gallery, vectors, weight)
    if stored := embedded.stored_details():
        return stored if weight is None else GalleryDetails(stored.index, Weight.given(weight))
    folder = embedded.folder
    advice = "Run `nearkin embed --match-details` to store them."
    log.warning(f"{folder} holds no details, so they are found in its images now. {advice}")
    try:
        return prepare_gallery(model.metadata, gallery, vectors, weight)
    except Unreadable as error:
        raise InputError(
            f"{folder} holds no details, and not all of its images can be read any more "
            f"({error.reason}). {advice}"
        ) from error


class _EmbedFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._vectors, self._manifest = store.read_vectors(folder)
        self._space_id = store.stored_space_id(folder, self._manifest)

    def records(self, rows: Indices | None = None) -> Catalog:
        return store.read_records(self.folder, self._manifest, len(self._vectors), rows)

    def vectors_for(self, model: Model) -> Tensor:
        fix = "Run `nearkin embed` again with this model."
        _check_space(self.folder, self._space_id, model, fix)
        _warn_of_poor_fit(self.folder, self._manifest.get("agreement"), model, fix)
        with warnings.catch_warnings(action="ignore"):  # the map is read-only, and is only read
            return torch.from_numpy(self._vectors)

    def stored_details(self) -> GalleryDetails | None:
        return stored_details.read_details(self.folder)


class _Enrolled:
    """As the gallery was when this was made."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._snapshot = Follower(folder, "cpu").latest()
        require(self._snapshot.manifest.images, f"{folder} has no images yet.")

    def records(self, rows: Indices | None = None) -> Catalog:
        live = self._snapshot.index.live_rows
        return catalog_of(self._snapshot, live if rows is None else live[rows])

    def vectors_for(self, model: Model) -> Tensor:
        fix = "Run `nearkin gallery upgrade --embed-again` with this model."
        _check_space(self.folder, self._snapshot.manifest.space_id, model, fix)
        _warn_of_poor_fit(self.folder, self._snapshot.encoder().metadata.agreement, model, fix)
        index = self._snapshot.index
        return torch.from_numpy(index.vectors_at(index.live_rows))

    def stored_details(self) -> GalleryDetails:
        details = brought_up_to_date(read_details(self.folder), self._snapshot)
        return GalleryDetails(details.index, details.weight)


def _check_space(folder: Path, space_id: str, model: Model, fix: str) -> None:
    require(
        space_id == model.space_id,
        f"{folder} was embedded by another model, so its vectors mean nothing to this one. {fix}",
    )


def _warn_of_poor_fit(folder: Path, agreement: Agreement | None, model: Model, fix: str) -> None:
    if doubt := doubt_between(model.metadata.agreement, agreement):
        log.warning(f"{folder} was embedded by a related model. {doubt} {fix}")
