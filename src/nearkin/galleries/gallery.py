"""The gallery as users hold it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from nearkin.data.images.resizing import Size
from nearkin.data.readers import Data
from nearkin.data.readers.options import ReadOptions
from nearkin.data.storage.locations import locate
from nearkin.embedding.model import Model, ModelLike, load
from nearkin.errors import require, require_choice, require_cosine, require_count
from nearkin.files import PathLike, as_path
from nearkin.galleries import adding, editing, finding, identity_records
from nearkin.galleries.backend import Change, ChangeKind, Integers, Vectors, View
from nearkin.galleries.copying import copy_gallery
from nearkin.galleries.deciding.answers import Answer, Query, Question
from nearkin.galleries.deciding.calibration import DetailsChoice, check_rate
from nearkin.galleries.deciding.decider import Decider, calibration_of, known_suspects
from nearkin.galleries.describing import info_of, items_of
from nearkin.galleries.detectors import DetectorChoice, OpenDetector, chosen_detector, keep_detector
from nearkin.galleries.exporting import export_gallery
from nearkin.galleries.finding import Where
from nearkin.galleries.history import last_lines
from nearkin.galleries.inputs import (
    as_list,
    as_rows,
    label_text,
    read_images,
    read_queries,
    unit_vectors,
    with_boxes,
)
from nearkin.galleries.local.folder import MISSING_FILE
from nearkin.galleries.marking import Marking
from nearkin.galleries.models import OpenModel, check_space, saved
from nearkin.galleries.places import place_of
from nearkin.galleries.reviewing import known_groups
from nearkin.galleries.reviewing.desk import Desk
from nearkin.galleries.reviewing.keeping import stop_waiting
from nearkin.galleries.reviewing.review import Access, Review
from nearkin.galleries.settling import settled
from nearkin.galleries.subjects import Looking
from nearkin.records import as_dict
from nearkin.settings.values import ColumnNames, parse_names


class Gallery:
    """Enrolled images with their own copy of a model, which name new photos.

    It lies in a folder, or in PostgreSQL at `postgresql://HOST/DATABASE?gallery=NAME`.
    Each change is atomic, and on the disk when its call returns. Any number of threads and
    processes may use one gallery: writers take turns, and each read sees all finished changes.
    Methods that take DATA also take `columns`, `images`, `unknown_labels` and `encoding`.

    Attributes:
        place: where it is. As text, that has no password.
        folder: None in PostgreSQL.
    """

    def __init__(self, folder: PathLike, *, device: str = "auto") -> None:
        self.place = place_of(folder, "folder")
        self.folder = self.place.folder
        self._backend = self.place.open()
        self._model = OpenModel(device)
        self._detector = OpenDetector(device)
        self._decider = Decider(self._backend, self._model)
        self._desk = Desk(self._backend, self._model, self._detector, self._decider)
        self._by = ""
        self._only_if: Callable[[View], object] | None = None

    @classmethod
    def open(cls, folder: PathLike, *, device: str = "auto") -> "Gallery":
        """Open one that exists. `device` is where its model runs."""
        return cls(folder, device=device)

    @classmethod
    def create(
        cls,
        folder: PathLike,
        model: ModelLike,
        *,
        size: int | str | Size | None = None,
        detector: DetectorChoice | None = None,
        device: str = "auto",
    ) -> "Gallery":
        """Make an empty one in a new or empty folder, or at a URL. See `load` for the rest.

        With a `detector`, as for `detect`, it finds the things in whole photos and videos.
        """
        place = place_of(folder, "folder")
        place.check_is_free()
        chosen = chosen_detector(detector)
        with saved(load(model, size=size, device="cpu")) as (stored, file):
            place.create(stored, file).close()
        gallery = cls(place, device=device)
        if chosen:
            gallery.add([], detector=chosen)
        return gallery

    def __fspath__(self) -> str:
        return self.place.__fspath__()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Gallery, device=self._model.device), (self.place,)

    def __len__(self) -> int:
        return self._backend.read(lambda view: view.state.images)

    @property
    def review(self) -> Review:
        """Its review queue: photos that wait for a name, and labels that seem wrong."""
        return Review(Access(self._desk, self._changing, self._only_if))

    def acting(self, by: str = "", only_if: Callable[[View], object] | None = None) -> "Gallery":
        """The same open gallery, with `by` as the author of its changes in the history.

        `only_if` is for nearkin's server. It is called first within each change, and may refuse it.
        """
        twin = object.__new__(Gallery)
        vars(twin).update(vars(self), _by=by, _only_if=only_if)
        return twin

    def add(
        self,
        data: Data,
        labels: object = None,
        *,
        boxes: object = None,
        detector: DetectorChoice | None = None,
        whole: bool = False,
        force: bool = False,
        **reading: Any,
    ) -> dict[str, Any]:
        """Enrol images. One whose file's content is enrolled already is left as it is.

        Args:
            data: DATA, an `embed` folder of the same model, a list of those, or images.
            labels: one label for all images, or one for each. It replaces any that DATA gives.
            boxes: one [x, y, w, h] for all images, or a box or None for each. Likewise.
            detector: one for the gallery to keep from now on, or "none" to drop it. It crops each
                image that has no box.
            whole: the images are cropped already, so the detector is left out.
            force: take an `embed` folder also if the gallery's model fits its vectors poorly,
                and a group of `cluster` also if the gallery knows who it shows.

        Returns:
            How many were `added`, `already_enrolled` or `unlabelled`; the range of the new `ids`,
            and the `repeated_ids`; `skipped_images`, with the reason for each that is unreadable
            or blank; and `overwritten`, the `id` and `path` of each image that stays enrolled
            although its file now holds one of the new photos. `suspects` is as for `check`.
            `repeats` has the `id` and `path` of each image that was enrolled already, and the new
            cells that were `ignored`. `crowded` has the `path` and `boxes` of each that was skipped
            as it holds several things, and `uncropped` the paths of those in which the detector
            found none.
            `known_groups` went to the `review` queue instead, and `second_labels` are new but seem
            to show an earlier identity. Each has its `label`, and the one that it `looks_like`.
        """
        incoming = adding.read_incoming(data, labels, ReadOptions.parse(**reading), boxes)
        adding.check_labelled(incoming)
        chosen = chosen_detector(detector)
        known: list[known_groups.Likeness] = []
        if not force:
            identify = partial(self.identify, whole=whole)
            incoming, known = known_groups.queue_known(self._desk, incoming, identify, whole)
        with self._changing("add") as change:
            before = change.state
            if chosen:
                keep_detector(change, chosen)
            cropping = None if whole or not incoming else self._detector.of(change)
            added = adding.add_images(change, self._model.of(change), incoming, force, cropping)
            stop_waiting(change, np.array(added.ids), self._desk.digests)
        suspects = self._backend.read(known_suspects) if added.added else []
        seconds = known_groups.second_labels(self._desk, before) if added.added else []
        found: dict[str, list[Any]] = {
            "suspects": suspects,
            "known_groups": known,
            "second_labels": seconds,
        }
        return as_dict(added) | {name: list(map(as_dict, each)) for name, each in found.items()}

    def add_vectors(
        self, vectors: ArrayLike, labels: object, *, space_id: str | None = None
    ) -> Integers:
        """Enrol (n, dim) vectors that the same model made elsewhere, and return their ids.

        With the `space_id` of their model, they are refused if the gallery's has another.
        """
        with self._changing("add") as change:
            check_space(change, space_id)
            return adding.add_vectors(change, vectors, labels)

    def remove(
        self,
        labels: Iterable[object] | str | None = None,
        *,
        paths: Iterable[PathLike] | PathLike | None = None,
        ids: Iterable[int] | int | None = None,
    ) -> int:
        """Erase identities or single images for good, also from the bin. Returns how many."""
        require(
            any(given is not None for given in (labels, paths, ids)),
            "Say what to remove: --label, --path or --id.",
        )
        with self._changing("remove") as change:
            found = [
                finding.kept_under(change, as_list(labels)),
                finding.ids_of_paths(change, as_list(paths)),
                finding.enrolled_ids(change, as_list(ids), or_binned=True),
            ]
            images, strangers = np.unique(np.concatenate(found)), change.state.strangers
            editing.erase(change, images)
            if change.state.strangers < strangers:
                self._decider.recalibrate(change)
        return len(images)

    def relabel(self, old: object, new: object) -> int:
        """Rename an identity, or merge it into one that exists. Returns its number of images."""
        with self._changing("relabel") as change:
            former, wanted = finding.enrolled_label(change, old), label_text(new)
            count = len(finding.ids_of_labels(change, [former]))
            target = finding.as_enrolled(change, [wanted])[wanted]
            editing.rename(change, former, wanted if target == former else target)
        return count

    def move(self, ids: Iterable[int] | int, label: object) -> int:
        """Give single images another label, new or not. Returns how many did not have it."""
        with self._changing("move") as change:
            (target,) = finding.as_enrolled(change, [label_text(label)]).values()
            return editing.move(change, finding.enrolled_ids(change, as_list(ids)), target)

    def bin(
        self,
        labels: Iterable[object] | str | None = None,
        *,
        ids: Iterable[int] | int | None = None,
    ) -> int:
        """Put identities or single images in the bin, which does not answer. Returns how many."""
        require(labels is not None or ids is not None, "Say what to put in the bin: labels or ids.")
        with self._changing("bin") as change:
            images = np.union1d(
                finding.ids_of_labels(change, as_list(labels)),
                finding.enrolled_ids(change, as_list(ids)),
            )
            editing.put_in_bin(change, images)
        return len(images)

    def binned(self) -> list[dict[str, Any]]:
        """What is in the bin, in the form of `items`."""
        return self._backend.read(lambda view: items_of(view, view.pile("bin")))

    def restore(self, ids: Iterable[int] | int) -> int:
        """Enrol images from the bin again, with the ids that they had. Returns how many."""
        with self._changing("restore") as change:
            return editing.restore(change, finding.binned_ids(change, as_list(ids)))

    def empty_bin(self, ids: Iterable[int] | int | None = None) -> int:
        """Erase all that is in the bin, or some of it, for good. Returns the number of images."""
        with self._changing("remove") as change:
            images = change.pile("bin") if ids is None else finding.binned_ids(change, as_list(ids))
            change.erase(images)
        return len(images)

    def describe(
        self,
        records: PathLike | Mapping[Any, Mapping[str, Any]],
        *,
        replace: bool = False,
        lists: Sequence[str] | str = (),
        columns: ColumnNames = None,
        encoding: str | None = None,
    ) -> dict[str, Any]:
        """Set fields of identities' records, which answers carry and `where` filters on.

        Args:
            records: a table with a `label` column, whose cells stay text; or each label's fields,
                as text, numbers, booleans or lists of those. An empty cell or None drops a field.
            replace: also drop the fields that are not given.
            lists: the table's columns whose cells are lists, as in "north; south".

        Returns:
            How many identities were `described` and `unchanged`, the labels that are
            `not_enrolled`, and the `fields` that were given.
        """
        options = ReadOptions.parse(columns, encoding=encoding)
        given = identity_records.read(records, parse_names(lists), options)
        with self._changing("describe") as change:
            return as_dict(identity_records.describe(change, given, replace))

    def records(self, labels: Iterable[object] | str | None = None) -> dict[str, dict[str, Any]]:
        """The record of each of these identities, or of all, that has one."""
        wanted = None if labels is None else as_list(labels)
        return self._backend.read(lambda view: identity_records.records_of(view, wanted))

    def history(self, count: int = 20) -> list[dict[str, Any]]:
        """The last changes, the newest first.

        Returns:
            For each its number as `change`, its `time`, its `kind`, who it was made `by`, a
            `description`, and whether it `is_undone`.
        """
        require_count("count", count)
        return list(map(as_dict, self._backend.read(partial(last_lines, count=count))))

    def undo(self, change: int | None = None) -> dict[str, Any]:
        """Take back the last change that still stands, and return its line of the `history`.

        What was erased stays erased: such a change is passed over, and its `is_undone` is false.

        Args:
            change: the number of the change that is meant. If another is next, nothing happens.
        """
        from nearkin.galleries.undoing import undo  # slow to import

        with self._changing("undo") as undoing:
            return as_dict(undo(undoing, self._decider, self._model.device, change))

    def calibrate(
        self,
        strangers: Data = None,
        *,
        false_accept_rate: float | None = None,
        details: DetailsChoice | None = None,
        whole: bool = False,
        **reading: Any,
    ) -> dict[str, Any]:
        """Fit the decision now, and return `info`. Later changes keep to the same settings.

        Args:
            strangers: photos of identities that are not enrolled. An empty list forgets them.
            false_accept_rate: the share of strangers' photos that may get a name. At first 0.01.
            details: whether local details count: "on", "off", or "auto" to measure if they help.
            whole: the strangers are cropped already, so the gallery's detector is left out.
        """
        if false_accept_rate is not None:
            check_rate(false_accept_rate)
        if details is not None:
            require_choice("details", details, get_args(DetailsChoice))
        options = ReadOptions.parse(**reading)
        incoming = None if strangers is None else adding.read_incoming(strangers, None, options)
        with self._changing("calibrate") as change:
            if incoming is not None:
                cropping = None if whole else self._detector.of(change)
                adding.set_strangers(change, self._model.of(change), incoming, cropping)
            self._decider.calibrate(change, false_accept_rate, details)
        return self.info()

    def upgrade(
        self,
        model: ModelLike,
        *,
        images: PathLike | None = None,
        use_thumbnails: bool = False,
        embed_again: bool = False,
        force: bool = False,
        size: int | str | Size | None = None,
        dry_run: bool = False,
        on: Data = None,
        **reading: Any,
    ) -> dict[str, Any]:
        """Move to another model, unless it is worse on photos that neither model trained on.

        The old one answers until the end, and the same call resumes. `undo` goes back to it.

        Args:
            images: a folder that the enrolled images have moved to. The gallery remembers it.
            use_thumbnails: embed the thumbnail of an image that is gone.
            embed_again: also if the model shares the gallery's space.
            force: also if the model is worse, or does not fit the vectors that it shares.
            dry_run: only compare the models.
            on: labelled photos to compare on. Without them, it takes the enrolled photos that were
                reviewed since the models trained, and those of identities that are new to both.

        Returns:
            Whether it `switched`, the number of images `embedded` in this call, and the models'
            `comparison`, if any. That has a `description`. If it `is_fair`, it also has the share
            `named` under `old` and `new`, their difference as `gain` with a `gain_interval`, and
            whether the new one `is_worse`.
        """
        from nearkin.galleries.upgrading import Upgrade, file_of_model  # slow to import

        upgrade = Upgrade(
            self._backend,
            self._model,
            self._decider,
            self._changing,
            load(model, size=size, device=self._model.device),
            file=file_of_model(model),
            given=None if on is None else read_images(on, ReadOptions.parse(**reading)),
            moved_to=None if images is None else str(locate(images).resolve()),
            use_thumbnails=use_thumbnails,
            force=force,
            listing=self.place.listing(MISSING_FILE),
        )
        return as_dict(upgrade.run(embed_again, dry_run))

    def reindex(self) -> None:
        """Make the index and the other caches again. A gallery of version 1 is converted."""
        with self._changing("reindex"):
            pass
        self._backend.reindex()

    def check(self) -> dict[str, Any]:
        """Read everything, and change nothing.

        Returns:
            `damage`: for each finding the `file`, the `problem`, the `advice`, and whether it
            `is_harmless`. `ok`: whether all of it is. `suspects`: the `id`, `path`, `label` and
            `likelier_label` of each image that looks mislabelled.
        """
        damage = self._backend.check()
        is_usable = all(each.is_harmless for each in damage)
        suspects = self._backend.read(self._decider.suspects) if is_usable else []
        found = {"damage": list(map(as_dict, damage)), "suspects": list(map(as_dict, suspects))}
        return {"ok": is_usable, **found}

    def copy(self, to: PathLike, *, salvage: bool = False) -> dict[str, Any]:
        """Make a checked copy in a new folder or at a URL, as of one moment. Writers may go on.

        Args:
            salvage: copy what is intact of a damaged gallery, which is otherwise refused.

        Returns:
            The copy's `info`, with what was `lost`: each damaged `part`, and the `id`, `path` and
            `label` of its image. `left_behind` names what this kind of copy does not carry.
        """
        target = place_of(to, "to")
        copied = copy_gallery(self._backend, self.place, target, salvage)
        return as_dict(copied) | Gallery(target).info()

    def export(self, out: PathLike) -> dict[str, Any]:
        """Write the vectors and records as an `embed` folder, and return its manifest."""
        folder = as_path("out", out)
        return self._backend.read(
            lambda view: as_dict(export_gallery(view, self._model.of(view), folder))
        )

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
        boxes: object = None,
        whole: bool = False,
        surest: bool = False,
        repeats: bool = False,
        draw: PathLike | None = None,
        mot: PathLike | None = None,
        **reading: Any,
    ) -> list[dict[str, Any]]:
        """Say who each photo shows; or with a detector, each object and each track.

        Args:
            photos: DATA, or one or more images: paths, the bytes of files, arrays or PIL images.
            k: how many candidates to list.
            where: use only the images whose columns or records have these values, as in
                {"farm": "north"}. A list stands for any of its values.
            together: give all photos one answer; or each group, if they have groups.
            threshold: name a photo by its score alone, from this one up.
            match_details: match local details for every photo. Otherwise the gallery chooses.
            skip_unreadable: answer unknown for a photo that cannot be read, instead of raising.
            boxes: where to look, as for `add`. The detector is for photos that have no box.
            whole: leave out the detector.
            surest: give each photo one answer, for its surest object.
            repeats: labels are kinds of thing, so that a frame may show one twice.
            draw: a folder for copies, with the boxes and names drawn.
            mot: a file for a video's tracks, in the MOT format.

        Returns:
            For each photo its `path`, its `label` or None, the `reason` why it is unknown, the
            `box` that was looked at, and the `candidates`. Each of those is an identity: its
            `label`, its `score`, and the `path` and `id` of its nearest image. `score` is the
            first one's, and `confidence` the share of strangers' photos with weaker evidence.
            An object also has its `detection_score`, and the place of its `photo` among those
            given. A track has its number as `track`, its `first_frame` and `last_frame`, and the
            `frame` of its box.
        """
        require_count("k", k)
        require_cosine("threshold", threshold)
        catalogs = with_boxes(read_queries(photos, ReadOptions.parse(**reading)), boxes)
        marking = Marking.checked(catalogs, draw, mot) if draw or mot else None

        def least_cosine() -> float | None:
            return self._backend.read(calibration_of).threshold if threshold is None else threshold

        def prepare(view: View) -> tuple[Looking, Question]:
            conditions = finding.parse_filter(view, where)
            model, detector = self._model.of(view), None if whole else self._detector.of(view)
            looking = Looking(model, detector, least_cosine, surest, together, skip_unreadable)
            return looking, Question(k, conditions, threshold, together, match_details)

        answers = None
        while answers is None:  # embedding takes long, so it is done outside a transaction
            looking, question = self._backend.read(prepare)
            subjects = looking.subjects(catalogs)
            queries = [query for subject in subjects for query in subject.queries]
            answers = self._backend.read(partial(self._answer, looking.model, queries, question))
        answers = settled(subjects, answers, repeats)
        if marking:
            marking.write(subjects, answers)
        return list(map(as_dict, answers))

    def identify_vectors(
        self,
        vectors: ArrayLike,
        *,
        k: int = 5,
        where: Where = None,
        together: bool = False,
        threshold: float | None = None,
        space_id: str | None = None,
    ) -> list[dict[str, Any]]:
        """`identify`, for (n, dim) vectors as `add_vectors` takes them."""
        require_count("k", k)
        require_cosine("threshold", threshold)

        def ask(view: View) -> list[Answer]:
            check_space(view, space_id)
            queries = list(map(Query, unit_vectors(as_rows(vectors, view.state.model.dim))))
            question = Question(k, finding.parse_filter(view, where), threshold, together)
            return self._decider.answer(view, queries, question)

        return list(map(as_dict, self._backend.read(ask)))

    def nearest(
        self, vectors: ArrayLike, k: int = 10, *, where: Where = None
    ) -> tuple[Vectors, Integers]:
        """The exact cosines and the ids of each vector's nearest images, both (vectors, k).

        Ids count up from 0 in the order of adding. If there are too few images, −inf and −1 follow.
        """
        require_count("k", k)

        def search(view: View) -> tuple[Vectors, Integers]:
            queries = unit_vectors(as_rows(vectors, view.state.model.dim))
            cosines, ids = view.nearest(queries, k, finding.parse_filter(view, where))
            return cosines, ids

        return self._backend.read(search)

    def info(self) -> dict[str, Any]:
        """The counts of `images` and `labels`, the `space_id`, and the `threshold` in detail."""
        return as_dict(self._backend.read(info_of))

    def labels(self) -> dict[str, int]:
        """Each label's number of images."""
        return self._backend.read(finding.label_counts)

    def items(
        self, label: object = None, *, ids: Sequence[int] | None = None
    ) -> list[dict[str, Any]]:
        """The records of one identity's images, of some ids, or of all, in the order of adding."""

        def listed(view: View) -> list[dict[str, Any]]:
            found = None if label is None else finding.ids_of_labels(view, [label])
            if ids is not None:
                asked = finding.enrolled_ids(view, as_list(ids))
                found = asked if found is None else np.intersect1d(found, asked)
            return items_of(view, view.ids() if found is None else found)

        return self._backend.read(listed)

    def thumbnail(self, id: int) -> bytes | None:
        """A small JPEG of an image. One that was enrolled as a vector has none."""

        def read(view: View) -> bytes | None:
            ids = finding.enrolled_ids(view, [id], or_binned=True)
            return view.attachments("thumbnail", ids)[0]

        return self._backend.read(read)

    @contextmanager
    def _changing(self, kind: ChangeKind) -> Iterator[Change]:
        with self._decider.changing(kind) as change:
            if self._only_if is not None:
                self._only_if(change)
            change.by = self._by
            yield change

    def _answer(
        self, model: Model, queries: Sequence[Query], question: Question, view: View
    ) -> list[Answer] | None:
        """None if the gallery has moved to another model since they were embedded."""
        if self._model.of(view) is not model:
            return None
        answers = self._decider.answer(view, queries, question)
        self._desk.keeper.offer(view, queries, answers)
        return answers
