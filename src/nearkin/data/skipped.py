"""The images of a data set that turned out to be unreadable."""

from collections.abc import Sequence
from pathlib import Path

from nearkin.data.csv_files import write_csv
from nearkin.distributed.messages import all_objects, on_leader
from nearkin.errors import InputError
from nearkin.progress import log

SKIPPED_FILE = "skipped.csv"

_ALWAYS_ALLOWED, _ALLOWED_SHARE = 10, 0.05
_NAMED = 3


class Skipped:
    """A path and a reason for each image's key. Loader threads add to it, and ranks then agree."""

    def __init__(self, total: int) -> None:
        self.total, self._allowed = total, max(_ALWAYS_ALLOWED, _ALLOWED_SHARE * total)
        self.agreed: dict[int, tuple[str, str]] = {}
        self._news: dict[int, tuple[str, str]] = {}

    @property
    def has_news(self) -> bool:
        return bool(self._news)

    def add(self, key: int, path: str, reason: str) -> None:
        if key not in self.agreed:
            self._news[key] = path, reason
            if len(self.agreed) + len(self._news) > self._allowed:
                self._check(self.agreed | self._news.copy())

    def agree(self, *, alone: bool = False) -> None:
        """Share what each rank has found, and stop if it is too much. Collective unless `alone`."""
        found = [self._news.copy()] if alone else all_objects(self._news.copy())
        news = {key: row for each in found for key, row in each.items() if key not in self.agreed}
        self.agreed = dict(sorted((self.agreed | news).items()))
        for key in self._news.copy().keys() & self.agreed.keys():
            del self._news[key]
        self._check(self.agreed)
        if news:
            log.warning(
                f"Skipping {len(news):,} unreadable of {self.total:,} images: {_name(news)}."
            )

    def _check(self, found: dict[int, tuple[str, str]]) -> None:
        if len(found) >= self.total:
            raise InputError(f"No image can be read: {_name(found)}.")
        if len(found) > self._allowed:
            raise InputError(
                f"At least {len(found):,} of {self.total:,} images cannot be read, which is over "
                f"5%: {_name(found)}. Restore or remove them. A table's relative paths start at "
                "the table's folder, or at --images."
            )


def _name(found: dict[int, tuple[str, str]]) -> str:
    named = [f"{path} ({reason})" for _, (path, reason) in sorted(found.items())[:_NAMED]]
    return ", ".join(named) + (" and more" if len(found) > _NAMED else "")


def skipped_rows(lists: Sequence[Skipped]) -> list[tuple[str, str]]:
    return [row for skipped in lists for row in skipped.agreed.values()]


def write_skipped(folder: Path, lists: Sequence[Skipped]) -> None:
    """Write `skipped.csv`, or remove an earlier one if there is nothing to list."""
    list_skipped(folder / SKIPPED_FILE, skipped_rows(lists))


def list_skipped(path: Path, rows: Sequence[tuple[str, str]]) -> None:
    if rows:
        write_csv(path, ("path", "reason"), rows)
    else:
        path.unlink(missing_ok=True)


def agree_and_write(folder: Path, lists: Sequence[Skipped]) -> None:
    """List what any rank has found so far. Collective."""
    for skipped in lists:
        skipped.agree()
    on_leader(lambda: write_skipped(folder, lists))
