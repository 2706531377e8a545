"""All that a folder of version 1 holds, also when its parts have fallen out of step.

The index and the table both have each image's record and vector, so either can stand in for the
other. Only the table has the pictures, and only the index the strangers. The manifest may be lost,
or older than the rest.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow as pa

from nearkin.data.boxes import parse_box
from nearkin.embedding.model import load
from nearkin.galleries.backend import (
    Attachment,
    Damage,
    Damaged,
    Entry,
    Integers,
    Loss,
    Mask,
    NewImages,
    StoredModel,
    Vectors,
)
from nearkin.galleries.contents import Contents, parts_that_fit_memory
from nearkin.galleries.labels import identity_of
from nearkin.galleries.local.caches import checksum_of
from nearkin.galleries.local.connection import salvage_advice
from nearkin.galleries.local.version_1.files import (
    INDEX_FOLDER,
    TABLES_FOLDER,
    Manifest,
    read_manifest,
    rebuild_advice,
)
from nearkin.galleries.local.version_1.rows import (
    ARROW_ERRORS,
    ENTRY_COLUMNS,
    PICTURE_COLUMNS,
    Table,
    are_unit,
    entries_of,
    map_rows,
    numbers_of,
    squared_lengths,
    vectors_of,
)
from nearkin.galleries.local.version_1.view import IndexView
from nearkin.galleries.nearest import in_chunks
from nearkin.galleries.originals import digest_of
from nearkin.progress import progress
from nearkin.wording import counted

Pictures = dict[Attachment, bytes | None]
Row = tuple[Entry, Vectors, Pictures]

_NO_PICTURES: Pictures = dict.fromkeys(PICTURE_COLUMNS)


class Remains:
    """`note` is told of what is amiss but can be recovered, or is gone without a trace."""

    def __init__(
        self, folder: Path, lose: Callable[[Loss], None] | None, note: Callable[[Damage], None]
    ) -> None:
        self._folder = folder
        self._lose = lose or self._refuse
        self._note = note
        self._manifest: Manifest | None = None
        self._index: IndexView | None = None
        try:
            self._manifest = read_manifest(folder)
            index = IndexView(folder, self._manifest)
            for ids in in_chunks(index.ids()):
                index.vectors(ids), index.entries(ids)
            self._index = index
        except Damaged as error:
            self._recoverable(INDEX_FOLDER, f"{error.problem} The table stands in for it.")

    def contents(self) -> Contents:
        manifest, (model, file), (ids, is_upload) = self._manifest, self._model(), self._listing()
        is_as_committed = self._index is not None and len(ids) == self._index.state.images
        return Contents(
            model=model,
            model_file=file,
            calibration=manifest and manifest.calibration,  # type: ignore[arg-type]
            uncalibrated=manifest.changes if manifest and is_as_committed else len(ids),
            next_id=max(manifest.next_id if manifest else 0, int(ids.max(initial=-1)) + 1),
            images=self._images(ids, is_upload),
            strangers=self._strangers(model.dim),
        )

    def _model(self) -> tuple[StoredModel, Path]:
        manifest, files = self._manifest, list(self._folder.glob("model-*"))
        if (
            manifest
            and checksum_of(path := self._folder / manifest.model) == manifest.model_checksum
        ):
            return StoredModel(manifest.model, manifest.space_id, manifest.dim), path
        if len(files) == 1 and not (manifest and files[0].name == manifest.model):
            model = load(files[0], device="cpu")
            if not (self._index and self._index.state.model.space_id != model.space_id):
                self._recoverable(files[0].name, f"{files[0]} is newer than the manifest.")
                return StoredModel(files[0].name, model.space_id, model.dim), files[0]
        named = manifest.model if manifest else "model-*"
        raise Damaged(
            f"{self._folder / named} is missing or damaged, or is one of several.",
            "Put back the file of the model that the gallery last used. Its images are safe.",
        )

    @cached_property
    def _table(self) -> Table | None:
        """None if it cannot be read, which the index makes up for as far as it can."""
        names = [path.stem for path in (self._folder / TABLES_FOLDER).glob("*.lance")]
        if self._manifest and (self._index or self._manifest.table in names):
            names = [self._manifest.table]
        try:
            if len(names) != 1:
                problem = f"{self._folder} has no index to go by, and {len(names)} tables."
                raise Damaged(problem, "Keep this folder, and restore a backup to another.")
            table = Table(self._folder, names[0])
            table.read(["root", "digest"])
        except Damaged:
            if self._index is None:
                raise
            return None
        return table

    def _listing(self) -> tuple[Integers, Mask]:
        """The ids of all images, and which of them may come with a whole file."""
        manifest, stored, uploads = self._manifest, np.empty(0, np.int64), np.empty(0, np.int64)
        if self._table is not None:
            rows = self._table.read(["root", "digest"])
            stored = numbers_of(rows, "id")
            cells = zip(rows["root"].to_pylist(), rows["digest"].to_pylist(), strict=True)
            uploads = stored[[bool(digest and not root) for root, digest in cells]]
        ids = stored
        if manifest is not None:
            earlier = np.setdiff1d(stored[stored < manifest.next_id], manifest.to_erase)
            if self._index is not None:
                earlier = self._index.ids()
            elif len(earlier) < manifest.images and not self._unlisted(".arrow"):
                self._lose(Loss(counted(manifest.images - len(earlier), "image")))
            ids = np.concatenate([earlier, self._later(stored[stored >= manifest.next_id])])
        ids = np.unique(ids).astype(np.int64)
        return ids, np.isin(ids, uploads)

    def _later(self, ids: Integers) -> Integers:
        """Rows that the manifest does not know stay, unless a killed add has clearly left them."""
        finished = [numbers_of(rows, "id") for rows in self._unlisted_rows()]
        was_finished = any(np.isin(ids, each).any() for each in finished)
        if not len(ids) or (self._unlisted(".vectors") and not was_finished):
            return ids[:0]
        problem = f"The table has {counted(len(ids), 'image')} more than the manifest, which stay."
        self._recoverable(TABLES_FOLDER, problem)
        return ids

    def _images(self, ids: Integers, is_upload: Mask) -> Iterator[tuple[Integers, NewImages]]:
        with progress("Converting", len(ids)) as advance:
            for span in parts_that_fit_memory(is_upload):
                rows = self._merged(ids[span])
                if rows:
                    yield np.array(list(rows)), _as_images(list(rows.values()))
                advance(span.stop - span.start)

    def _merged(self, ids: Integers) -> dict[int, Row]:
        stored, indexed = self._stored(ids), {}
        if self._index is not None:
            known = ids[self._index.are_enrolled(ids)]
            own = zip(self._index.entries(known), self._index.vectors(known), strict=True)
            indexed = dict(zip(known.tolist(), own, strict=True))
        rows = {}
        for number in ids.tolist():
            if number in indexed:
                entry, vector = indexed[number]
                _, other, pictures = stored.get(number) or (entry, vector, _NO_PICTURES)
                if number not in stored and entry.digest:
                    self._lose(Loss("pictures", number, entry.record.path, entry.record.label))
                is_longer = squared_lengths(other) > squared_lengths(vector)  # as zeroing shortens
                rows[number] = entry, other if is_longer and are_unit(other) else vector, pictures
            elif number in stored:
                rows[number] = stored[number]
            else:
                self._lose(Loss("image", number))
        checked = {number: self._checked(number, row) for number, row in rows.items()}
        return {number: row for number, row in checked.items() if row}

    def _stored(self, ids: Integers) -> dict[int, Row]:
        """Those that the table can give, with the labels that it had yet to follow."""
        if self._table is None:
            return {}
        try:
            rows = self._table.read(
                [*ENTRY_COLUMNS, "identity", "vector", "thumbnail", "original"], ids
            )
        except Damaged:
            halves = np.array_split(ids, 2) if len(ids) > 1 else []
            return {number: row for half in halves for number, row in self._stored(half).items()}
        stored = dict(zip(numbers_of(rows, "id").tolist(), _rows_of(rows), strict=True))
        for number, identity in zip(list(stored), rows["identity"].to_pylist(), strict=False):
            entry, vector, pictures = stored[number]
            if identity_of(entry.record.label) != identity and self._index is None:
                del stored[number]
            elif label := self._new_labels.get(number):
                stored[number] = (
                    entry._replace(record=entry.record._replace(label=label)),
                    vector,
                    pictures,
                )
        return stored

    @cached_property
    def _new_labels(self) -> dict[int, str]:
        pending = self._manifest.to_relabel if self._manifest else {}
        return {number: label for label, ids in pending.items() for number in ids}

    def _checked(self, number: int, row: Row) -> Row | None:
        entry, vector, pictures = row
        path, label = entry.record.path, entry.record.label
        if not are_unit(vector):
            self._lose(Loss("image", number, path, label))
            return None
        upload = pictures["upload"]
        if upload is not None and digest_of(upload, parse_box(entry.record.box)) != entry.digest:
            self._lose(Loss("upload", number, path, label))
            return entry, vector, pictures | {"upload": None}
        return row

    def _strangers(self, dim: int) -> Iterator[tuple[Integers, NewImages]]:
        named, rows = self._manifest and self._manifest.strangers, None
        with suppress(*ARROW_ERRORS):
            rows = map_rows(self._folder / INDEX_FOLDER / str(named))
        if rows is None and not (self._manifest and self._manifest.to_erase):
            others = [each for each in self._unlisted_rows() if "vector" in each.column_names]
            rows = next((each for each in others if vectors_of(each).shape[1] == dim), None)
        if rows is None:
            if named:
                problem = f"The strangers of {self._folder} are gone. No enrolled image is lost."
                advice = (
                    f"Give them again: `nearkin gallery calibrate {self._folder} --strangers DATA`."
                )
                self._note(Damage(f"{INDEX_FOLDER}/{named}", problem, advice))
            return
        for span in parts_that_fit_memory(
            np.array([not root for root in rows["root"].to_pylist()])
        ):
            numbered = enumerate(_rows_of(rows[span]), span.start)
            checked = {-2 - place: self._checked(-2 - place, row) for place, row in numbered}
            if kept := {number: row for number, row in checked.items() if row}:
                yield np.array(list(kept)), _as_images(list(kept.values()))

    def _unlisted(self, suffix: str) -> list[Path]:
        listed = self._manifest.index_files() if self._manifest else set()
        return [p for p in (self._folder / INDEX_FOLDER).glob(f"*{suffix}") if p.name not in listed]

    def _unlisted_rows(self) -> Iterator[pa.Table]:
        for path in self._unlisted(".arrow"):
            with suppress(*ARROW_ERRORS):
                yield map_rows(path)

    def _recoverable(self, file: str, problem: str) -> None:
        self._note(Damage(file, problem, rebuild_advice(self._folder)))

    def _refuse(self, loss: Loss) -> NoReturn:
        of_image = "" if loss.id is None else f" of id {loss.id}"
        raise Damaged(
            f"{self._folder} is damaged: its table has lost the {loss.part}{of_image}, and perhaps "
            "more. It is unchanged. If a copy left out some of its files, copy those too.",
            salvage_advice(self._folder),
        )


def _rows_of(table: pa.Table) -> list[Row]:
    pictures = zip(*(table[name].to_pylist() for name in PICTURE_COLUMNS.values()), strict=True)
    named = (dict(zip(PICTURE_COLUMNS, each, strict=True)) for each in pictures)
    return list(zip(entries_of(table), vectors_of(table), named, strict=True)) if len(table) else []


def _as_images(rows: list[Row]) -> NewImages:
    entries, vectors, pictures = zip(*rows, strict=True)
    attachments = {kind: [each[kind] for each in pictures] for kind in PICTURE_COLUMNS}
    return NewImages(entries, np.stack(vectors), attachments)
