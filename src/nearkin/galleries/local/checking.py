"""Reading all of a gallery, to find what is damaged."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from nearkin.galleries.backend import ATTACHMENTS, Damage, Damaged, Integers
from nearkin.galleries.contents import parts_that_fit_memory
from nearkin.galleries.local.caches import checksum_of
from nearkin.galleries.local.connection import salvage_advice
from nearkin.galleries.local.folder import (
    CACHE_FOLDER,
    DATABASE_FILE,
    INDEX_FOLDER,
    MARKER,
    MARKER_FILE,
    read_marker,
)
from nearkin.galleries.local.header import OWNER, read_header
from nearkin.galleries.local.tables import IDENTITIES, MEMOS, TALLIES
from nearkin.galleries.local.version_1 import files as version_1
from nearkin.galleries.local.view import SqliteView, Surroundings
from nearkin.galleries.nearest import in_chunks
from nearkin.kernels.spans import spans
from nearkin.progress import progress
from nearkin.wording import counted, some_of

_EVENTS_AT_A_TIME = 1 << 12


def database_damage(view: SqliteView) -> list[Damage]:
    problems: list[str] = []
    for examine in (
        _image_problems,
        _model_problems,
        _list_problems,
        _history_problems,
        _page_problems,
    ):
        try:
            problems += examine(view)
        except Damaged as error:
            problems.append(error.problem)
    advice = salvage_advice(view.connection.path.parent)
    return [Damage(DATABASE_FILE, problem, advice) for problem in dict.fromkeys(problems)]


def failing(read: Callable[[Integers], object], ids: Integers) -> list[int]:
    """The ids that cannot be read, found by halving."""
    try:
        read(ids)
    except Damaged:
        if len(ids) <= 1:
            return ids.tolist()  # type: ignore[no-any-return]
        return failing(read, ids[: len(ids) // 2]) + failing(read, ids[len(ids) // 2 :])
    return []


def _image_problems(view: SqliteView) -> Iterator[str]:
    ids = np.concatenate([view.ids(), view.aside()])
    readers = {"vector": view.vectors, "record": view.entries}
    readers |= {kind: partial(view.attachments, kind) for kind in ATTACHMENTS}
    damaged: dict[str, list[int]] = {part: [] for part in readers}
    with progress("Checking", len(ids)) as advance:
        for span in parts_that_fit_memory(view.has("upload", ids) | view.has("details", ids)):
            for part, read in readers.items():
                damaged[part] += failing(read, ids[span])
            advance(span.stop - span.start)
    for part, found in damaged.items():
        if found:
            yield (
                f"{view.connection.path} has lost the {part} of {counted(len(found), 'image')} "
                f"(id {some_of(list(map(str, found)))}). That of each other image is safe."
            )


def _model_problems(view: SqliteView) -> Iterator[str]:
    if view.header.detector is not None:
        deque(view.chunks(view.header.detector), maxlen=0)
    for held in view.header.models.values():
        deque(view.chunks(held.file), maxlen=0)
        if held.calibration:
            view.heap.get("a calibration", [OWNER], [held.calibration])
        if held.space != view.header.current.space:
            ids = view.staged_ids(held.model)
            for span in parts_that_fit_memory(np.zeros(len(ids), bool)):
                if failing(partial(view.held_vectors, held), ids[span]):
                    yield f"{view.connection.path} has lost vectors of a model that is not in use."


def _list_problems(view: SqliteView) -> Iterator[str]:
    read_header(view.connection, "spare_state")
    view.labels()
    for identities in in_chunks(IDENTITIES.where(view.connection, "record")["id"]):
        view.records(identities)
    IDENTITIES.where(view.connection)
    tallies = TALLIES.where(view.connection)
    counted_again = view.connection.run(
        "SELECT mark, count(*), sum(image) FROM marks GROUP BY mark ORDER BY mark"
    )
    ((changes, erased),) = view.connection.run(
        "SELECT (SELECT count(*) FROM history), (SELECT count(*) FROM erased)"
    )
    state = view.state
    adds_up = (changes, erased) == (state.change, state.next_id - state.images - state.bin)
    if tallies.tolist() != counted_again or not adds_up:
        yield f"{view.connection.path} is damaged: its lists do not add up."


def _history_problems(view: SqliteView) -> Iterator[str]:
    for span in spans(view.state.change, _EVENTS_AT_A_TIME):
        view.history(span.stop - span.start, before=span.stop + 1)
    memos = MEMOS.where(view.connection)
    for change in np.unique(memos["change"]).tolist():
        view.memos(change)
    if view.connection.run("SELECT count(*) FROM memo_images") != [(memos["images"].sum(),)]:
        yield f"{view.connection.path} is damaged: its history does not add up."


def _page_problems(view: SqliteView) -> Iterator[str]:
    if view.connection.run("PRAGMA integrity_check(1)") != [(b"ok",)]:
        yield f"{view.connection.path} is damaged: its pages fail SQLite's own check."


def cache_damage(view: SqliteView, around: Surroundings) -> list[Damage]:
    """For a database that is sound."""
    folder, held = view.connection.path.parent, view.header.current
    files = [f"{INDEX_FOLDER}/{Path(name).name}" for name in around.index.check(view.source())]
    files += [f"{CACHE_FOLDER}/{name}" for name in around.caches.names() if not view.cached(name)]
    if checksum_of(folder / held.model.name) != held.file.checksum:
        files.append(held.model.name)
    return [_harmless(folder, name) for name in files]


def folder_damage(folder: Path) -> list[Damage]:
    if version_1.has_files(folder) and not version_1.is_being_converted(folder):
        problem = f"{folder} also holds the files of a gallery of version 1, which are not used."
        advice = (
            f"If those are the ones that you want, move {DATABASE_FILE} to a folder of its own. "
            "Each is then a gallery."
        )
        return [Damage(version_1.TABLES_FOLDER, problem, advice, is_harmless=True)]
    is_sound = MARKER.items() <= read_marker(folder).items()
    return [] if is_sound else [_harmless(folder, MARKER_FILE)]


def _harmless(folder: Path, name: str) -> Damage:
    problem = f"{folder / name} is missing, damaged or out of date."
    advice = (
        "Nothing is lost, and answers are right, as the database holds all that is in it. "
        f"`nearkin gallery reindex {folder}` makes it again."
    )
    return Damage(name, problem, advice, is_harmless=True)
