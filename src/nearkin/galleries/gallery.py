"""The gallery as users hold it."""

import json
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from nearkin.data.catalog import Record
from nearkin.data.images.resizing import Size
from nearkin.data.readers import Data
from nearkin.data.readers.options import ReadOptions
from nearkin.errors import require, require_cosine, require_count
from nearkin.files import PathLike, as_path
from nearkin.galleries import finding
from nearkin.galleries.adding import add_batches, check_labelled, read_batches, set_strangers
from nearkin.galleries.answers import Answer, Question, answer
from nearkin.galleries.changes import changing, reindex, writers_lock
from nearkin.galleries.creating import create_gallery
from nearkin.galleries.index import Where
from nearkin.galleries.inputs import (
    as_list,
    as_rows,
    label_text,
    label_texts,
    read_images,
    unit_vectors,
)
from nearkin.galleries.manifest import read_manifest
from nearkin.galleries.rows import Integers, Vectors, make_rows
from nearkin.galleries.snapshot import Follower, Snapshot
from nearkin.galleries.threshold import check_rate
from nearkin.progress import progress

if TYPE_CHECKING:
    from nearkin.embedding.model import ModelLike
    from nearkin.galleries.details import EnrolledDetails

_VECTORS_PER_WRITE = 1 << 14


class Gallery:
    """A folder of enrolled images with its own copy of a model, which names new photos.

    Each change is atomic, and on the disk when its call returns. Any number of threads and
    processes may use one gallery: writers take turns, and each read sees all finished changes.
    Methods that take DATA also take `columns`, `images`, `unknown_labels` and `encoding`.

    Attributes:
        folder: where it is.
    """

    def __init__(self, folder: PathLike, *, device: str = "auto") -> None:
        self.folder = as_path("folder", folder)
        read_manifest(self.folder)
        self._follower = Follower(self.folder.absolute(), device)
        self._details: EnrolledDetails | None = None
        self._finding_details = threading.Lock()

    @classmethod
    def open(cls, folder: PathLike, *, device: str = "auto") -> "Gallery":
        """Open one that exists. `device` is where a PyTorch model runs."""
        return cls(folder, device=device)

    @classmethod
    def create(
        cls,
        folder: PathLike,
        model: "ModelLike",
        *,
        size: int | str | Size | None = None,
        device: str = "auto",
    ) -> "Gallery":
        """Make an empty one in a new or empty folder. `model` and `size` are as for `load`."""
        from nearkin.embedding.model import load

        create_gallery(as_path("folder", folder), load(model, size=size, device="cpu"))
        return cls(folder, device=device)

    def __fspath__(self) -> str:
        return str(self._follower.folder)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Gallery, device=self._follower.device), (self._follower.folder,)

    def __len__(self) -> int:
        return read_manifest(self._follower.folder).images

    def add(
        self, data: Data, labels: object = None, *, force: bool = False, **reading: Any
    ) -> dict[str, Any]:
        """Enrol images. One whose file's content is enrolled already is left as it is.

        Args:
            data: DATA, an `embed` folder of the same model, a list of those, or images.
            labels: one label for all images, or one for each. It replaces any that DATA gives.
            force: take an `embed` folder also if the gallery's model fits its vectors poorly.

        Returns:
            How many were `added`, `already_enrolled` or `unlabelled`; the range of the new `ids`,
            and the `repeated_ids`; and `skipped_images`, with the reason for each that is
            unreadable or blank.
        """
        batches = read_batches(data, labels, ReadOptions.parse(**reading))
        check_labelled(batches)
        with changing(self._follower) as change:
            return add_batches(change, batches, force)

    def add_vectors(self, vectors: ArrayLike, labels: object) -> Integers:
        """Enrol (n, dim) vectors that the same model made elsewhere, and return their ids."""
        with changing(self._follower) as change:
            rows = as_rows(vectors, change.manifest.dim)
            texts = label_texts(labels, len(rows))
            first = change.manifest.next_id
            with progress("Enrolling", len(rows)) as advance:
                for start in range(0, len(rows), _VECTORS_PER_WRITE):
                    span = slice(start, start + _VECTORS_PER_WRITE)
                    change.add(make_rows(unit_vectors(rows[span], start), {"label": texts[span]}))
                    advance(len(texts[span]))
        return np.arange(first, first + len(rows))

    def remove(
        self,
        labels: Iterable[object] | str | None = None,
        *,
        paths: Iterable[PathLike] | PathLike | None = None,
        ids: Iterable[int] | int | None = None,
    ) -> int:
        """Erase identities or single images from the disk, and return the number of images."""
        require(
            any(given is not None for given in (labels, paths, ids)),
            "Say what to remove: --label, --path or --id.",
        )
        with changing(self._follower) as change:
            index = change.snapshot().index
            found = [finding.rows_of_label(index, label) for label in as_list(labels)]
            found.append(finding.rows_of_paths(index, as_list(paths)))
            found.append(finding.rows_of_ids(index, as_list(ids)))
            rows = np.unique(np.concatenate(found))
            change.remove(rows)
        return len(rows)

    def relabel(self, old: object, new: object) -> int:
        """Rename an identity, or merge it into one that exists. Returns its number of images."""
        with changing(self._follower) as change:
            rows = finding.rows_of_label(change.snapshot().index, old)
            change.relabel(rows, label_text(new))
        return len(rows)

    def calibrate(
        self, strangers: Data = None, *, false_accept_rate: float | None = None, **reading: Any
    ) -> dict[str, Any]:
        """Set the threshold now, and return `info`. Later changes keep to the same settings.

        Args:
            strangers: photos of identities that are not enrolled. An empty list forgets them.
            false_accept_rate: the share of strangers' photos that may get a name. At first 0.01.
        """
        if false_accept_rate is not None:
            check_rate(false_accept_rate)
        options = ReadOptions.parse(**reading)
        batches = None if strangers is None else read_batches(strangers, None, options)
        with changing(self._follower) as change:
            change.must_calibrate = True
            if false_accept_rate is not None:
                calibration = change.manifest.calibration
                change.update(calibration=replace(calibration, false_accept_rate=false_accept_rate))
            if batches:
                set_strangers(change, batches)
            elif batches is not None:
                change.set_strangers(None)
        return self.info()

    def upgrade(
        self,
        model: "ModelLike",
        *,
        images: PathLike | None = None,
        use_thumbnails: bool = False,
        embed_again: bool = False,
        force: bool = False,
        size: int | str | Size | None = None,
    ) -> dict[str, Any]:
        """Move to another model. The old one answers until the end, and the same call resumes.

        Args:
            images: a folder that the enrolled images have moved to.
            use_thumbnails: embed the thumbnail of an image that is gone.
            embed_again: also if the model shares the gallery's space.
            force: also if the model is clearly worse, or does not fit the vectors that it shares.

        Returns:
            The number of images `embedded` in this call, and the models' `comparison`, if any.
        """
        from nearkin.embedding.model import load
        from nearkin.galleries.upgrading import Upgrade  # needs PyTorch

        loaded = load(model, size=size, device=self._follower.device)
        moved_to = None if images is None else str(images)
        upgrade = Upgrade(self._follower, loaded, moved_to, use_thumbnails, force)
        if embed_again or loaded.space_id != read_manifest(self._follower.folder).space_id:
            return upgrade.embed_and_switch()
        return upgrade.switch_alone()

    def reindex(self) -> None:
        """Build the index again from the table. Only damage to its files calls for this."""
        reindex(self._follower)

    def identify(
        self,
        photos: Data,
        *,
        k: int = 5,
        where: Where = None,
        together: bool = False,
        threshold: float | None = None,
        match_details: bool = False,
        skip_unreadable: bool = False,
        **reading: Any,
    ) -> list[Answer]:
        """Say who each photo shows.

        Args:
            photos: DATA, or one or more images: paths, the bytes of files, arrays or PIL images.
            k: how many candidates to list.
            where: use only the images whose columns have these values, as in {"farm": "north"}.
                A list stands for any of its values.
            together: give all photos one answer; or each group, if they have groups.
            threshold: the score from which a photo is named. By default, the gallery's.
            match_details: also match local details, and rank by both.
            skip_unreadable: answer unknown for a photo that cannot be read, instead of raising.

        Returns:
            For each photo its `path`, its `label` or None, the best `score`, the `reason` why it
            is unknown, and the `candidates`. Each of those is an identity: its `label`, its
            `score`, and the `path` and `id` of its nearest image.
        """
        require_count("k", k)
        require_cosine("threshold", threshold)
        catalogs = read_images(photos, ReadOptions.parse(**reading))

        def use(snapshot: Snapshot) -> list[Answer]:
            manifest = snapshot.manifest
            lowest = manifest.calibration.threshold if threshold is None else threshold
            details = self._details_of(snapshot) if match_details and manifest.images else None
            conditions = snapshot.index.parse_filter(where)
            question = Question(k, conditions, lowest, together, skip_unreadable, details)
            return [each for catalog in catalogs for each in answer(snapshot, catalog, question)]

        return self._follower.read(use)

    def nearest(
        self, vectors: ArrayLike, k: int = 10, *, where: Where = None
    ) -> tuple[Vectors, Integers]:
        """The exact cosines and the ids of each vector's nearest images, both (vectors, k).

        Ids count up from 0 in the order of adding. If there are too few images, −inf and −1 follow.
        """
        require_count("k", k)
        index = self._follower.latest().index
        return index.nearest(
            unit_vectors(as_rows(vectors, index.dim)), k, index.parse_filter(where)
        )

    def info(self) -> dict[str, Any]:
        """The counts of `images` and `labels`, the `space_id`, and the `threshold` in detail."""
        manifest = read_manifest(self._follower.folder)
        calibration = manifest.calibration
        return {
            "images": manifest.images,
            "labels": manifest.labels,
            "space_id": manifest.space_id,
            "dim": manifest.dim,
            "model": manifest.model,
            "threshold": calibration.threshold,
            "false_accept_rate": calibration.false_accept_rate,
            "threshold_basis": calibration.basis,
            "named_right": calibration.named_right,
            "description": calibration.describe(),
            "warning": calibration.doubt(),
        }

    def labels(self) -> dict[str, int]:
        """Each label's number of images."""
        return finding.label_counts(self._follower.latest().index)

    def items(self, label: object = None, *, ids: Sequence[int] | None = None) -> list[Answer]:
        """The records of one identity's images, of some ids, or of all, in the order of adding."""
        index = self._follower.latest().index
        rows = index.live_rows if label is None else finding.rows_of_label(index, label)
        if ids is not None:
            rows = rows[np.isin(rows, finding.rows_of_ids(index, as_list(ids)))]
        records = index.records.select(["id", *Record._fields]).take(rows).to_pylist()
        return [record | {"columns": json.loads(record["columns"] or "{}")} for record in records]

    def thumbnail(self, id: int) -> bytes | None:
        """A small JPEG of an image. One that was enrolled as a vector has none."""

        def use(snapshot: Snapshot) -> bytes | None:
            finding.rows_of_ids(snapshot.index, [id])
            return snapshot.stored(["thumbnail"], [id]).get(id, {}).get("thumbnail")

        return self._follower.read(use)

    def _details_of(self, snapshot: Snapshot) -> "EnrolledDetails":
        from nearkin.galleries import details  # needs PyTorch

        with self._finding_details:
            known = self._details or details.read_details(snapshot.folder)
            current = self._details = details.brought_up_to_date(known, snapshot)
        if current is not known:
            # Storing them only saves time, so a read-only folder or a busy writer is no matter.
            with suppress(OSError), writers_lock(snapshot.folder, wait=False):
                details.save_details(snapshot.folder, current.within(self._follower.latest().index))
        return current
