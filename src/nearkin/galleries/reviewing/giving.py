"""Photos that a user puts in the review queue."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nearkin.errors import require
from nearkin.galleries.adding import Incoming, check_same_space
from nearkin.galleries.backend import Change, NewImages
from nearkin.galleries.deciding.answers import Query, answer
from nearkin.galleries.deciding.decider import calibration_of
from nearkin.galleries.deciding.judging import Judge
from nearkin.galleries.deciding.stages import StoredStage
from nearkin.galleries.enrolling import Enrolment
from nearkin.galleries.inputs import with_labels
from nearkin.galleries.reviewing.desk import Desk
from nearkin.galleries.reviewing.keeping import MOST_WAITING, Digests, Waiting, keep, note_on
from nearkin.galleries.reviewing.notes import read_notes


@dataclass(frozen=True)
class Given:
    """See `Review.add`."""

    queued: int
    already_queued: int
    already_enrolled: int
    skipped_images: dict[str, str]


def give(desk: Desk, change: Change, batches: Sequence[Incoming], whole: bool) -> Given:
    model, detector = desk.model.of(change), None if whole else desk.detector.of(change)
    check_same_space(model, batches)
    waiting = sum(bool(note.is_given) for note in read_notes(change, change.pile("review")))
    count = sum(len(batch.catalog) for batch in batches)
    require(
        waiting + count <= MOST_WAITING,
        f"The review queue takes {MOST_WAITING:,} photos. It has {waiting:,}, and these are "
        f"{count:,} more. Give fewer, or group them with `nearkin cluster`.",
    )
    enrolment = Enrolment(model, change, detector, takes_all=True)
    judge = Judge(StoredStage(change), calibration_of(change))  # for the order, scores will do
    digests = Digests()  # its own, as this change may yet fail
    read = queued = 0
    for batch in batches:
        (labelled,) = with_labels([batch.catalog], "waiting")  # or they would be passed over
        for images in enrolment.parts(labelled, batch.vectors):
            read += len(images.entries)
            queued += keep(change, _as_waiting(change, judge, images), digests)
    enrolment.announce()
    enrolled = len(change.find("digest", {entry.digest for entry in enrolment.repeats}))
    repeated = len(enrolment.repeats) - enrolled + read - queued
    return Given(queued, repeated, enrolled, enrolment.skipped)


def _as_waiting(change: Change, judge: Judge, images: NewImages) -> list[Waiting]:
    answers = answer(change, judge, list(map(Query, images.vectors)), together=False)
    columns = (
        [entry._replace(record=entry.record._replace(label="")) for entry in images.entries],
        images.vectors,
        images.attachments["thumbnail"],
        images.attachments["upload"],
        [replace(note_on(each), is_given=True) for each in answers],
    )
    return [Waiting(*each) for each in zip(*columns, strict=True)]
