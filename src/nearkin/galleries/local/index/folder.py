"""The index's files: which of them serve a state of the gallery, and replacing the others.

No list of the segments is kept, as it could fall out of step. Each names its own ids and change,
and those that serve are chained from id 0. They hold fewer and fewer rows, each under half of the
one before, so that a row is indexed again only a few times as the gallery grows.
"""

import secrets
import tempfile
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from nearkin.files import remove_partial_files, replacing
from nearkin.forks import SharedFile, ThreadLock
from nearkin.galleries.local.index.building import build_segment
from nearkin.galleries.local.index.searching import Searcher
from nearkin.galleries.local.index.segment import Damaged, Segment
from nearkin.galleries.local.index.source import Source
from nearkin.locks import holding

MOST_EXACT = 20_000  # ids of a gallery that has no segment
_MOST_UNINDEXED = 2000  # ids beyond the last segment
_SUFFIX = ".cells"
_LOCK = "lock"


def end_of(chain: list[Searcher]) -> int:
    """The first id that no segment covers."""
    return chain[-1].segment.header.stop if chain else 0


class SegmentFolder:
    """With the temporary segments that this process built, where it could not write there."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.damaged: set[str] = set()
        self._opened: dict[str, Searcher] = {}
        self._temporary: list[Searcher] = []
        self._building = ThreadLock()

    def chain(self, source: Source) -> list[Searcher]:
        """Segments that are true of this state, and cover its ids from 0 without a gap."""
        stored = [searcher for file in self._files() if (searcher := self._open(file, source))]
        self._opened = {searcher.segment.name: searcher for searcher in stored}
        temporary = [now for old in self._temporary if (now := self._usable(old, source))]
        chain: list[Searcher] = []
        for searcher in sorted([*stored, *temporary], key=_longest_first):
            if searcher.segment.header.start == end_of(chain):
                chain.append(searcher)
        return chain

    def update(self, source: Source, seconds: float | None = None, anew: bool = False) -> None:
        """Erase what was removed, index what is new, and delete the files that no longer serve.

        Raises:
            TimeoutError: if another process is at it for longer than `seconds`.
            OSError: if the folder cannot be written.
        """
        if self.path is None:
            return self.update_temporary(source, anew)
        if source.next_id <= MOST_EXACT and not self.path.exists():
            return None
        self.path.mkdir(exist_ok=True)
        with holding(self.path / _LOCK, seconds):
            self._temporary = []
            chain = self._erased(source)
            # An older snapshot would write what has since been erased, and delete what is newer.
            if not source.is_latest():
                return None
            remove_partial_files(self.path)
            chain = [] if anew else chain
            self._keep_only(chain)
            if (kept := _kept_of(chain, source.next_id)) is not None:
                file = self.path / f"{end_of(kept)}-{secrets.token_hex(8)}{_SUFFIX}"
                with replacing(file) as partial, partial.open("wb") as written:
                    build_segment(written, source, end_of(kept), self.path)
                self._keep_only(kept, file)
        return None

    def update_temporary(self, source: Source, anew: bool = False) -> None:
        with self._building:
            chain = [] if anew else self.chain(source)
            if (kept := _kept_of(chain, source.next_id)) is None:
                return
            file = tempfile.TemporaryFile()  # noqa: SIM115
            shared = SharedFile(file)
            build_segment(file, source, end_of(kept), None)
            built = Searcher.of(Segment(secrets.token_hex(8), shared))
            names = {searcher.segment.name for searcher in kept}
            self._temporary = [*(s for s in self._temporary if s.segment.name in names), built]

    def useless_files(self, source: Source) -> list[str]:
        """The names of those that are damaged, or belong to another history."""
        names = []
        for file in self._files():
            try:
                segment = Segment(file.name, SharedFile.open(file), file)
                segment.verify()
                if Searcher.of(segment).at(source) is None and source.is_latest():
                    names.append(file.name)
            except FileNotFoundError:  # a writer has just replaced it
                continue
            except (Damaged, OSError):
                names.append(file.name)
        return names

    def _erased(self, source: Source) -> list[Searcher]:
        """The chain, with its removed rows erased. A segment in which that fails drops out."""
        for searcher in self.chain(source):
            try:
                searcher.segment.erase(searcher.removed)
            except (Damaged, OSError):
                self.damaged.add(searcher.segment.name)
        return self.chain(source)

    def _keep_only(self, chain: list[Searcher], *others: Path) -> None:
        names = {searcher.segment.name for searcher in chain} | {file.name for file in others}
        self._opened = {name: kept for name, kept in self._opened.items() if name in names}
        for file in self._files():
            if file.name not in names:
                with suppress(PermissionError):  # on Windows, while a reader has it open
                    file.unlink(missing_ok=True)

    def _files(self) -> list[Path]:
        return [] if self.path is None else sorted(self.path.glob(f"*{_SUFFIX}"))

    def _open(self, file: Path, source: Source) -> Searcher | None:
        try:
            searcher = self._opened.get(file.name)
            searcher = searcher or Searcher.of(Segment(file.name, SharedFile.open(file), file))
        except (Damaged, OSError):
            return None
        return self._usable(searcher, source)

    def _usable(self, searcher: Searcher, source: Source) -> Searcher | None:
        try:
            return None if searcher.segment.name in self.damaged else searcher.at(source)
        except Damaged:
            return None


def _longest_first(searcher: Searcher) -> tuple[int, int, int]:
    header = searcher.segment.header
    return header.start, -header.stop, -header.version.change


def _kept_of(chain: list[Searcher], next_id: int) -> list[Searcher] | None:
    """The segments that stay, when a new one takes all later ids. None if none is needed."""
    kept = list(takewhile(lambda s: 3 * len(s.removed) <= s.segment.rows, chain))
    if len(kept) == len(chain) and next_id - end_of(kept) <= (
        _MOST_UNINDEXED if kept else MOST_EXACT
    ):
        return None
    while kept and kept[-1].segment.rows <= 2 * (next_id - end_of(kept)):
        kept.pop()
    return kept
