"""Keeping what is enrolled already from getting a second label in silence."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin.clustering.group_table import is_group_name
from nearkin.galleries.adding import Incoming
from nearkin.galleries.backend import Mask, State, View
from nearkin.galleries.deciding.decider import calibration_of
from nearkin.galleries.deciding.pools import MOST_POOLED
from nearkin.galleries.labels import identity_of
from nearkin.galleries.reviewing.desk import Desk
from nearkin.galleries.reviewing.giving import give
from nearkin.progress import log
from nearkin.wording import counted, some_of

Identify = Callable[..., list[dict[str, Any]]]

_NEARLY_NAMED = 0.8  # a confidence
_MOST_ASKED = 5  # photos of a group; its table has the most typical first


@dataclass(frozen=True)
class Likeness:
    """A new `label`, and the enrolled one that it `looks_like`."""

    label: str
    looks_like: str


def queue_known(
    desk: Desk, batches: Sequence[Incoming], identify: Identify, whole: bool
) -> tuple[list[Incoming], list[Likeness]]:
    """Put the groups of `cluster` that the gallery names in the queue, and return what is left."""
    known = [each for batch in batches for each in _known_groups(desk, batch, identify)]
    if not known:
        return list(batches), known
    names = [each.label for each in known]
    columns = (batch.catalog.labels for batch in batches)
    masks = (np.isin(own.codes, np.flatnonzero(np.isin(own.names, names))) for own in columns)
    paired = list(zip(batches, masks, strict=True))
    with desk.backend.change("queue") as change:
        give(desk, change, [_taken(batch, is_known) for batch, is_known in paired], whole)
    log.warning(
        f"The gallery already knows {counted(len(known), 'group')}: {_listed(known)}. Their photos "
        "went to the review queue, which the page of `nearkin serve` shows. --force enrols them as "
        "new."
    )
    return [_taken(batch, ~is_known) for batch, is_known in paired], known


def _known_groups(desk: Desk, batch: Incoming, identify: Identify) -> Iterator[Likeness]:
    """It warns of those that fall a little short of a name."""
    nearly = []
    catalog = batch.catalog
    names = catalog.labels.names.tolist()
    codes = {name: code for code, name in enumerate(names) if is_group_name(name)}
    for name in desk.backend.read(lambda view: _to_ask(view, list(codes))) if codes else ():
        rows = np.flatnonzero(catalog.labels.codes == codes[name])[:_MOST_ASKED]
        photos = [catalog.image(row) for row in rows]
        answers = identify(photos, k=1, together=True, surest=True, skip_unreadable=True)
        answer = next((each for each in answers if each["candidates"]), answers[0])
        if answer["label"] is not None:
            yield Likeness(name, answer["label"])
        elif (answer["confidence"] or 0) >= _NEARLY_NAMED:
            nearly.append(Likeness(name, answer["candidates"][0]["label"]))
    _warn_of_second_labels(nearly)


def _to_ask(view: View, names: list[str]) -> list[str]:
    """Those that are not enrolled. A gallery without a threshold would name them all."""
    if calibration_of(view).threshold is None:
        return []
    enrolled = view.labels(np.array(list(map(identity_of, names)), np.int64))
    return [name for name in names if identity_of(name) not in enrolled]


def _taken(batch: Incoming, mask: Mask) -> Incoming:
    rows = np.flatnonzero(mask)
    vectors = None if batch.vectors is None else batch.vectors[rows]
    return batch._replace(catalog=batch.catalog.take(rows), vectors=vectors)


def second_labels(desk: Desk, before: State) -> list[Likeness]:
    """The labels that are new since that state, and seem to show an earlier identity."""

    def find(view: View) -> list[Likeness]:
        if view.state.labels <= before.labels or view.state.images > MOST_POOLED:
            return []  # a large gallery leaves it to the review, as it takes a while
        pairs = ([new[0], old[0]] for old, new in desk.agenda.splits(view))
        entries = (view.entries(np.array(p)) for p in pairs if p[0] >= before.next_id > p[1])
        return [Likeness(new.record.label, old.record.label) for new, old in entries]

    found = desk.backend.read(find) if before.labels else []
    _warn_of_second_labels(found)
    return found


def _warn_of_second_labels(found: Sequence[Likeness]) -> None:
    if found:
        log.warning(
            f"{counted(len(found), 'new label')} may show what is enrolled already: "
            f"{_listed(found)}. `nearkin gallery relabel` merges two labels."
        )


def _listed(found: Sequence[Likeness]) -> str:
    return some_of([f"{each.label} looks like {each.looks_like}" for each in found])
