"""What the present format's back end asks of a folder that is not converted yet."""

from collections import deque
from collections.abc import Callable
from itertools import chain
from pathlib import Path

from nearkin.errors import NearkinError
from nearkin.files import replacing
from nearkin.forks import ThreadLock
from nearkin.galleries.backend import Damage, Damaged, Loss, Result, State, View
from nearkin.galleries.contents import Contents
from nearkin.galleries.local.version_1.converting import Remains
from nearkin.galleries.local.version_1.files import (
    DETAILS_FILE,
    TABLES_FOLDER,
    Replaced,
    is_unconverted,
    keeping_writers_out,
    read_manifest,
    rebuild_advice,
)
from nearkin.galleries.local.version_1.view import IndexView, state_of
from nearkin.progress import log


class OldGallery:
    """Keeps the index open for as long as the manifest stays the same."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._view: IndexView | None = None
        self._opening = ThreadLock()

    def read(self, use: Callable[[View], Result]) -> Result:
        manifest = None
        try:
            manifest = read_manifest(self._folder)
            with self._opening:
                if (view := self._view) is None or view.manifest != manifest:
                    view = self._view = IndexView(self._folder, manifest)
            return use(view)
        except (NearkinError, OSError):
            if not is_unconverted(self._folder) or (
                manifest and manifest != read_manifest(self._folder)
            ):
                raise Replaced from None
            raise

    def cache(self, name: str, state: State, write: Callable[[Path], object]) -> None:
        """For the holder of the lock. An old release would erase no other cache."""
        if name == DETAILS_FILE and state_of(read_manifest(self._folder)).token == state.token:
            with replacing(self._folder / name) as partial:
                write(partial)

    def contents(self, lose: Callable[[Loss], None] | None = None) -> Contents:
        """`lose` is told of each part that is beyond recovery. Without it, that raises."""

        def warn(damage: Damage) -> None:
            is_mended_now = damage.advice == rebuild_advice(self._folder)
            log.warning(damage.problem if is_mended_now else f"{damage.problem} {damage.advice}")

        return Remains(self._folder, lose, warn).contents()

    def damage(self) -> list[Damage]:
        """What a conversion would meet."""
        found: list[Damage] = []
        with keeping_writers_out(self._folder):
            try:
                contents = Remains(self._folder, None, found.append).contents()
                deque(chain(contents.images, contents.strangers), maxlen=0)
            except Damaged as error:
                found.append(Damage(TABLES_FOLDER, error.problem, error.advice))
        return found if is_unconverted(self._folder) else []
