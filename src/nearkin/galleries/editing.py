"""Edits of what is enrolled. All but erasing leave the memos that take them back."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from nearkin.galleries import finding
from nearkin.galleries.backend import MOVED, Change, Integers, Json, View
from nearkin.galleries.history import by_identity, memo, remember_by_label
from nearkin.galleries.labels import identity_of
from nearkin.galleries.notes import notes_of
from nearkin.progress import log
from nearkin.wording import counted, some_of


def move(
    change: Change, ids: Integers, label: str, way: Literal["move", "rename", "merge"] = "move"
) -> int:
    """Give them another label, and return how many did not have it."""
    ids = ids[change.identities(ids) != identity_of(label)]
    groups = by_identity(change, ids)
    records = _records_of(change, groups)  # which go if their identities do
    described = zip(groups, records, strict=True)
    change.remember([memo("described", own, old=old) for own, old in described if old is not None])
    remember_by_label(change, "relabelled", ids, new=label, way=way)
    change.relabel(ids, label)
    if len(ids):
        change.facts[MOVED] = True
    return len(ids)


def rename(change: Change, old: str, new: str) -> None:
    """Its strangers, binned images and record go along. In a merge, the fields of `new` win."""
    if old == new:
        return
    identities = np.array([identity_of(old), identity_of(new)])
    own, other = change.records(identities)
    if own is not None and len(joined := _all_of(change, identities[1:])):
        change.remember([memo("described", joined, old=other)])
    way: Literal["rename", "merge"] = "merge" if change.labels(identities[1:]) else "rename"
    move(change, _all_of(change, identities[:1]), new, way)
    if own is None:
        return
    other = other or {}
    change.set_records({identity_of(new): other | own | other})
    if differing := [name for name, value in own.items() if other.get(name, value) != value]:
        log.warning(f"{new} keeps its own {some_of(differing)}, where {old}'s record differed.")


def describe(change: Change, records: Mapping[str, Json | None]) -> int:
    """Replace the records of enrolled labels, and return how many were different."""
    wanted = {identity_of(label): record for label, record in records.items()}
    before = dict(zip(wanted, change.records(np.array(list(wanted), np.int64)), strict=True))
    differing = [each for each in wanted if repr(wanted[each]) != repr(before[each])]  # 1 == True
    groups = by_identity(change, change.members(np.array(differing, np.int64)))
    identities = _identities_of(change, groups).tolist()
    described = zip(groups, identities, strict=True)
    change.remember([memo("described", own, old=before[each]) for own, each in described])
    change.set_records({each: wanted[each] for each in identities})
    change.facts["described"] = change.facts.get("described", 0) + len(identities)
    return len(identities)


def put_in_bin(change: Change, ids: Integers) -> None:
    remember_by_label(change, "binned", ids)
    change.set_binned(ids, True)


def restore(change: Change, ids: Integers) -> int:
    """Returns how many it enrolled. A photo that has been enrolled again stays in the bin."""
    digests = [entry.digest for entry in change.entries(ids)]
    taken = {entry.digest for entry in change.entries(change.find("digest", set(digests)))}
    is_free = np.ones(len(ids), bool)
    for place, digest in enumerate(digests):
        is_free[place] = not digest or digest not in taken
        taken.add(digest)
    if repeated := int((~is_free).sum()):
        log.warning(f"Left {counted(repeated, 'image')} in the bin, as the same photo is enrolled.")
    remember_by_label(change, "restored", ids[is_free])
    change.set_binned(ids[is_free], False)
    return int(is_free.sum())


def erase(change: Change, ids: Integers) -> None:
    """With their copies in the piles, and the photos to review that were named as them alone."""
    piled = np.concatenate([change.pile("bin"), change.pile("review")])
    copies = piled
    if len(piled):
        digests = {entry.digest for entry in change.entries(ids)} - {""}
        copies = piled[[entry.digest in digests for entry in change.entries(piled)]]
    others = [finding.strangers_like(change, ids), copies, _named_as(change, ids)]
    change.erase(np.unique(np.concatenate([ids, *others])))


def _named_as(view: View, ids: Integers) -> Integers:
    """The photos to review that were given the label of an identity that has only these images."""
    waiting = view.pile("review")
    if not len(waiting):
        return waiting
    identities = view.identities(ids)
    staying = np.setdiff1d(view.members(np.unique(identities)), ids)
    going = set(ids[~np.isin(identities, view.identities(staying))].tolist())
    return waiting[[note.get("named") in going for note in notes_of(view, waiting)]]


def _all_of(view: View, identities: Integers) -> Integers:
    piled = np.concatenate([view.strangers(), view.pile("bin")])
    return np.union1d(view.members(identities), piled[np.isin(view.identities(piled), identities)])


def _identities_of(view: View, groups: list[Integers]) -> Integers:
    return view.identities(np.array([own[0] for own in groups], np.int64))


def _records_of(view: View, groups: list[Integers]) -> list[Json | None]:
    return view.records(_identities_of(view, groups))
