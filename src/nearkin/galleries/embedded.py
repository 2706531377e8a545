"""A gallery as `search` and `eval` take it."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.columns import Indices
from nearkin.data.readers import Data, is_path
from nearkin.embedding.encoder import Vectors
from nearkin.embedding.folder import is_embed_folder
from nearkin.errors import require
from nearkin.galleries.backend import View
from nearkin.galleries.deciding.answers import Question
from nearkin.galleries.deciding.decider import Decider, calibration_of
from nearkin.galleries.models import OpenModel
from nearkin.galleries.naming import Photos, name_photos
from nearkin.galleries.originals import Originals
from nearkin.galleries.places import Place, gallery_at
from nearkin.retrieval.stored import StoredVectors, VectorsInFolder
from nearkin.retrieval.weights import GalleryDetails

T = TypeVar("T")


def open_embedded(data: Data) -> StoredVectors | None:
    """None unless it is an `embed` folder or a gallery."""
    if is_path(data) and is_embed_folder(folder := Path(data)):
        return VectorsInFolder(folder)
    place = gallery_at(data)
    return EnrolledVectors(place) if place else None


class EnrolledVectors(StoredVectors):
    """As the gallery was when this was made."""

    how_to_embed_again = "Run `nearkin gallery upgrade --embed-again` with this model."

    def __init__(self, place: Place) -> None:
        self.name = str(place)
        self._backend = place.open()
        self._model = OpenModel("cpu")
        self._decider = Decider(self._backend, self._model)
        self._backend.read(self._take)

    def vectors(self) -> Vectors:
        return self._vectors

    def records(self, rows: Indices | None = None) -> Catalog:
        ids = self._ids if rows is None else self._ids[rows]
        originals = self._backend.read(lambda view: Originals.of(view, ids))
        return originals.outlasting(self._backend).as_catalog()

    def stored_details(self) -> GalleryDetails:
        return self._read_unchanged(self._decider.details)

    def name_photos(self, photos: Photos, match_details: bool) -> Indices:
        """As `identify` would. For each a row of that identity, or `NO_ID` if it is unknown."""
        question = Question(1, (), None, False, match_details)
        images = list(map(photos.catalog.image, range(len(photos.catalog))))

        def ask(view: View) -> Indices:
            return name_photos(self._decider.judge(view, images, question), photos, self._ids)

        return self._read_unchanged(ask)

    def _read_unchanged(self, use: Callable[[View], T]) -> T:
        def read(view: View) -> T:
            is_same = view.state.model.space_id == self.space_id
            is_same &= np.array_equal(view.ids(), self._ids)
            require(is_same, f"{self.name} has just changed. Run the command again.")
            return use(view)

        return self._backend.read(read)

    def _take(self, view: View) -> None:
        require(view.state.images, f"{self.name} has no images yet.")
        self.space_id = view.state.model.space_id
        self.agreement = self._model.of(view).metadata.agreement
        self.calibration = calibration_of(view)
        self._ids = view.ids()
        self._vectors = view.vectors(self._ids)
