"""Images that are added again. That changes nothing, so whatever is new about them is named."""

from collections.abc import Sequence
from dataclasses import dataclass

from nearkin.galleries.backend import OWN_COLUMNS, Entry, View
from nearkin.progress import log
from nearkin.wording import counted, some_of


@dataclass(frozen=True)
class Repeat:
    """`ignored` has the cells, the label among them, that differ from the enrolled image's."""

    id: int
    path: str
    ignored: dict[str, str]


def compare_repeats(view: View, given: Sequence[Entry]) -> list[Repeat]:
    """Each with the enrolled image that has its digest."""
    ids = view.find("digest", {entry.digest for entry in given})
    pairs = zip(ids.tolist(), view.entries(ids), strict=True)
    enrolled = {entry.digest: (number, _cells(entry)) for number, entry in pairs}
    repeats = []
    for entry in given:
        number, kept = enrolled[entry.digest]
        ignored = {name: text for name, text in _cells(entry).items() if kept.get(name) != text}
        repeats.append(Repeat(number, entry.record.path, ignored))
    return repeats


def announce_ignored(repeats: Sequence[Repeat]) -> None:
    if paths := [each.path for each in repeats if "label" in each.ignored]:
        log.warning(
            f"{counted(len(paths), 'image')} stayed under the label that came first: "
            f"{some_of(paths)}. To move an image, remove it and add it again."
        )
    if changed := [each for each in repeats if each.ignored.keys() - {"label"}]:
        names = sorted({name for each in changed for name in each.ignored} - {"label"})
        log.warning(
            f"Ignored the new {some_of(names)} of {counted(len(changed), 'image')}, since adding "
            f"an image again changes nothing: {some_of([each.path for each in changed])}. "
            "`nearkin gallery describe` sets an identity's fields. To change an image's own, "
            "remove it and add it again."
        )


def _cells(entry: Entry) -> dict[str, str]:
    own = {name: getattr(entry.record, name) for name in OWN_COLUMNS if name != "path"}
    return {name: text for name, text in (entry.other_cells | own).items() if text}
