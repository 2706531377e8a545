"""The photos on which two models can be compared, because neither has trained on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nearkin.data.catalog import Catalog, Record
from nearkin.data.columns import Category
from nearkin.data.images.decoding import Unreadable
from nearkin.data.images.sources import StoredImage
from nearkin.detection.detector import Detector
from nearkin.embedding.model import Model
from nearkin.errors import require
from nearkin.galleries.backend import Backend, Integers, Mask, Vectors, View
from nearkin.galleries.deciding.stages import StoredStage
from nearkin.galleries.finding import as_enrolled
from nearkin.galleries.history import are_trained
from nearkin.galleries.labels import identity_of
from nearkin.galleries.notes import review_times
from nearkin.galleries.originals import digest_of, file_of
from nearkin.galleries.subjects import Looking
from nearkin.models.trained_classes import TrainedClasses
from nearkin.progress import log
from nearkin.seeds import generator
from nearkin.wording import counted

_MOST_IMAGES = 3000
_MOST_PER_IDENTITY = 30  # of each kind, in a gallery that has more than can be drawn
_MOST_IDENTITIES_TRIED = 20_000
_MOST_STRANGERS = 1000
_MOST_GIVEN = 2000


class Novelty(NamedTuple):
    """The identities that are surely new to one model, and the strangers that it can use."""

    identities: Integers
    strangers: Integers


@dataclass(frozen=True)
class Sample:
    """Some of a gallery's strangers and images, by rising ids.

    Attributes:
        vectors: by the present model.
        is_held_out: neither model trained on its identity.
        is_reviewed: a review enrolled it after both had trained.
    """

    ids: Integers
    records: list[Record]
    vectors: Vectors
    is_held_out: Mask
    is_reviewed: Mask
    novelty: list[Novelty]

    def take(self, is_kept: Mask) -> "Sample":
        records = [record for record, kept in zip(self.records, is_kept, strict=True) if kept]
        ids, vectors = self.ids[is_kept], self.vectors[is_kept]
        kinds = self.is_held_out[is_kept], self.is_reviewed[is_kept]
        return Sample(ids, records, vectors, *kinds, self.novelty)


class Given(NamedTuple):
    """Photos from outside, with each model's vectors. Those not `is_known` show strangers."""

    records: list[Record]
    is_known: Mask
    vectors: list[Vectors]


def reviews_are_fair_since(
    old: TrainedClasses, new: TrainedClasses, new_file: Path | None
) -> float:
    """A model that trained on other files may have met copies of them, until it was saved."""
    until = new.reviewed_until
    if until is None and new.filters and new_file is not None:
        until = new_file.stat().st_mtime
    return max(old.reviewed_until or 0, until or 0)


def draw_sample(
    view: View, models: Sequence[TrainedClasses], since: float, given: Given | None
) -> Sample:
    """All of a small gallery. Of a large one random identities, and first those that are asked.

    Args:
        since: the time after which no model can have trained on a reviewed photo.
    """
    random = generator("upgrade")
    reviewed = [number for number, time in review_times(view).items() if time > since]
    if given is None:
        wanted = view.identities(np.array(reviewed, np.int64))
    else:
        wanted = np.array([identity_of(record.label) for record in given.records], np.int64)
    others = random.permutation(sorted(view.labels()))[:_MOST_IDENTITIES_TRIED]
    ids = view.members(np.union1d(wanted, others))
    distinct, owners = np.unique(view.identities(ids), return_inverse=True)
    is_held_out = ~np.logical_or(*(are_trained(view, each, distinct) for each in models))
    is_reviewed = np.isin(ids, reviewed)

    rows = np.arange(len(ids))
    if len(ids) > _MOST_IMAGES:
        kinds = Category.of(map(str, 2 * owners + is_reviewed))
        rows = rows[kinds.shuffled_places(random) < _MOST_PER_IDENTITY]
        is_asked = np.isin(distinct, wanted) | (is_held_out & (given is None))
        turns = (random.random(len(distinct)) - is_asked)[owners[rows]]
        rows = np.sort(rows[np.argsort(turns, kind="stable")[:_MOST_IMAGES]])

    strangers = np.sort(random.permutation(view.strangers())[:_MOST_STRANGERS])
    drawn, neither = np.concatenate([strangers, ids[rows]]), np.zeros(len(strangers), bool)
    stages = [StoredStage(view, trained) for trained in models]
    return Sample(
        drawn,
        [entry.record for entry in view.entries(drawn)],
        view.vectors(drawn),
        is_held_out=np.concatenate([neither, is_held_out[owners[rows]]]),
        is_reviewed=np.concatenate([neither, is_reviewed[rows]]),
        novelty=[Novelty(distinct[each.are_new(distinct)], each.strangers()) for each in stages],
    )


def embed_given(
    backend: Backend,
    catalogs: Sequence[Catalog],
    models: Sequence[Model],
    detector: Detector | None,
) -> Given:
    """Cropped as the gallery would. It counts aloud those that it cannot use."""
    require(any(each.num_classes for each in catalogs), "--on needs photos with labels.")
    whole = Catalog.concatenate(catalogs)
    photos = whole.labelled()
    left_out = {"without a label": len(whole) - len(photos)}
    if len(photos) > _MOST_GIVEN:
        log.info(f"Comparing on {_MOST_GIVEN:,} of the {len(photos):,} photos.")
        photos = photos.take(np.array(photos.spread(_MOST_GIVEN)))
    lookings = (
        Looking(model, detector, lambda: None, surest=True, together=False, skip_unreadable=True)
        for model in models
    )
    queries = [[each.queries[0] for each in looking.subjects([photos])] for looking in lookings]
    is_usable = np.all([[query.fault is None for query in own] for own in queries], axis=0)
    digests = [_digest(query.image) for query in queries[0]]

    def look_up(view: View) -> tuple[set[str], dict[str, str], set[str]]:
        enrolled = {entry.digest for entry in view.entries(view.find("digest", digests))}
        spellings = as_enrolled(view, photos.labels.names.tolist())
        identities = np.array(list(map(identity_of, spellings.values())), np.int64)
        return enrolled, spellings, {label for label, _ in view.labels(identities).values()}

    enrolled, spellings, labels = backend.read(look_up)
    is_enrolled = np.array([digest in enrolled for digest in digests], bool)
    left_out["unreadable, or with nothing in it"] = int((is_usable == 0).sum())
    left_out["already enrolled"] = int(is_enrolled.sum())
    for reason, count in left_out.items():
        if count:
            log.warning(f"Left out {counted(count, 'photo')} of --on: {reason}.")
    rows = np.flatnonzero(np.logical_and(is_usable, ~is_enrolled)).tolist()
    records = [photos[row]._replace(label=spellings[photos.labels[row]]) for row in rows]
    is_known = np.array([record.label in labels for record in records], bool)
    return Given(records, is_known, [np.array([own[r].vector for r in rows]) for own in queries])


def _digest(image: StoredImage | None) -> str:
    try:
        return digest_of(file_of(image), image.box) if image else ""
    except Unreadable:
        return ""
