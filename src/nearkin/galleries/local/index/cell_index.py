"""The index as a gallery uses it: the nearest ids in one state of the database."""

from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nearkin.clustering.inverted import Floats, Integers
from nearkin.galleries.local.index import folder
from nearkin.galleries.local.index.filters import Allowed
from nearkin.galleries.local.index.folder import SegmentFolder, end_of
from nearkin.galleries.local.index.searching import Searcher
from nearkin.galleries.local.index.segment import Damaged
from nearkin.galleries.local.index.shortlists import NOTHING, Shortlist, among_vectors
from nearkin.galleries.local.index.source import Source, Version
from nearkin.progress import log

_MOST_HELD_VALUES = 1 << 26  # of unindexed vectors in memory, while another process indexes them
_MOST_FILTERED_VALUES = 1 << 23  # a filter that leaves no more is searched exactly
_MOST_REBUILDS = 2  # for one query; after that the disk is not to be trusted
_QUERIES_AT_A_TIME = 128


class _Held(NamedTuple):
    """The vectors that no segment covers, which are those of the ids from `start` up to `stop`."""

    version: Version
    start: int
    stop: int
    ids: Integers
    vectors: Floats


class _State(NamedTuple):
    """Without `held`, each query reads the uncovered vectors from the database."""

    version: Version
    chain: list[Searcher]
    held: _Held | None
    awaits_segment: bool = False


class CellIndex:
    """Threads and forked processes may share it. Without a folder, its files are temporary."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = SegmentFolder(folder)
        self._state: _State | None = None

    def nearest(
        self, source: Source, queries: Floats, k: int, among: Allowed | None = None
    ) -> tuple[Floats, Integers]:
        """Exact cosines and ids, both (queries, k), falling. If too few, −inf and −1 follow."""
        cosines = np.full((len(queries), k), -np.inf, np.float32)
        ids = np.full((len(queries), k), -1)
        for start in range(0, len(queries), _QUERIES_AT_A_TIME):
            some = np.asarray(queries[start : start + _QUERIES_AT_A_TIME], np.float32)
            for query, found in enumerate(self._search(source, some, k, among), start):
                best = found.take(found.order()[:k])
                cosines[query, : len(best.ids)] = best.cosines
                ids[query, : len(best.ids)] = best.ids
        return cosines, ids

    def update(self, source: Source) -> None:
        """After each change. Removed images leave no byte, and many new ones are indexed."""
        self._update(source, anew=False)

    def rebuild(self, source: Source) -> None:
        self._update(source, anew=True)

    def check(self, source: Source) -> list[str]:
        """The names of the files that are damaged or outdated. They cost only time."""
        return self._folder.useless_files(source)

    def close(self) -> None:
        """Let go of files and memory. It may still be used."""
        self._folder, self._state = SegmentFolder(self._folder.path), None

    def _update(self, source: Source, anew: bool) -> None:
        try:
            self._folder.update(source, anew=anew)
        except OSError as error:
            log.warning(f"Cannot write the index ({error}). Nothing is lost; searches are slower.")
        if self._state is not None:
            self._state = self._state._replace(chain=[], awaits_segment=True)

    def _search(
        self, source: Source, queries: Floats, k: int, among: Allowed | None
    ) -> list[Shortlist]:
        if among is not None and not len(among.ids):
            return [NOTHING] * len(queries)
        if among is not None and len(among.ids) * source.dim <= _MOST_FILTERED_VALUES:
            return among_vectors(queries, [(among.ids, among.vectors(source))], k)
        for _ in range(_MOST_REBUILDS + 1):
            try:
                return _search_state(self._state_of(source), source, queries, k, among)
            except Damaged as damage:
                log.warning(f"The index file {damage.name} is damaged. Nothing is lost.")
                self._folder.damaged.add(damage.name)
                self._state = None
        return _search_state(_State(source.version, [], None), source, queries, k, among)

    def _state_of(self, source: Source) -> _State:
        old = self._state
        if old is not None and old.version == source.version and not old.awaits_segment:
            return old
        chain, may_come = self._folder.chain(source), False
        if (uncovered := source.next_id - end_of(chain)) > folder.MOST_EXACT:
            may_come = self._catch_up(source, waits=not _fit_in_memory(uncovered, source.dim))
            chain = self._folder.chain(source)
            uncovered = source.next_id - end_of(chain)
        held = None
        if _fit_in_memory(uncovered, source.dim):
            held = _held(source, end_of(chain), old.held if old else None)
        awaits_segment = may_come and uncovered > folder.MOST_EXACT
        state = self._state = _State(source.version, chain, held, awaits_segment)
        return state

    def _catch_up(self, source: Source, waits: bool) -> bool:
        """Index what no writer has. Returns whether the folder is worth another look."""
        try:
            self._folder.update(source, None if waits else 0)
        except TimeoutError:
            return True
        except OSError as error:
            log.info(f"Cannot write the index ({error.strerror}), so it is built for this run.")
            with suppress(OSError):
                self._folder.update_temporary(source)
            return False
        return True


def _fit_in_memory(rows: int, dim: int) -> bool:
    return rows <= folder.MOST_EXACT or rows * dim <= _MOST_HELD_VALUES


def _held(source: Source, start: int, old: _Held | None) -> _Held:
    """Only what `old` lacks is read."""
    chunks = [(np.empty(0, np.int64), np.empty((0, source.dim), np.float32))]
    unread = start
    if old is not None and old.start <= start and source.descends_from(old.version):
        stays = (old.ids >= start) & ~np.isin(old.ids, source.removed_since(old.version.change))
        chunks = [(old.ids, old.vectors) if stays.all() else (old.ids[stays], old.vectors[stays])]
        unread = max(start, old.stop)
    chunks += source.vectors_between(unread, source.next_id)
    ids, vectors = chunks[0] if len(chunks) == 1 else map(np.concatenate, zip(*chunks, strict=True))
    return _Held(source.version, start, source.next_id, ids, vectors)


def _search_state(
    state: _State, source: Source, queries: Floats, k: int, among: Allowed | None
) -> list[Shortlist]:
    """Each query's shortlist, with exact cosines."""
    chunks: Iterable[tuple[Integers, Floats]]
    if state.held is None:
        chunks = source.vectors_between(end_of(state.chain), source.next_id)
    else:
        chunks = [(state.held.ids, state.held.vectors)]
    exact = among_vectors(queries, chunks, k, None if among is None else among.has)
    estimated = [searcher.shortlists(queries, k, among) for searcher in state.chain]
    for place, shortlists in enumerate(zip(*estimated, strict=True)):
        ids = reduce(Shortlist.join, shortlists).best(k).ids
        if len(ids):
            scored = Shortlist(source.vectors_of(ids) @ queries[place], ids)
            exact[place] = exact[place].join(scored)
    return exact
