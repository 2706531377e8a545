"""The images that a user means by a label, a path, an id or a filter."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from nearkin.errors import did_you_mean, require
from nearkin.files import PathLike
from nearkin.galleries.backend import OWN_COLUMNS, Filter, Integers, NotEnrolled, View
from nearkin.galleries.inputs import label_text
from nearkin.galleries.labels import identity_of, spelled
from nearkin.galleries.originals import digest_of

Where = Mapping[str, object] | None

_MOST_SUGGESTED = 10_000  # labels, among which a likelier one is looked for


def as_enrolled(view: View, labels: Iterable[str]) -> dict[str, str]:
    """Each label as the gallery spells it, or will: `Bella ` and `Bella` are one identity."""
    odd = view.odd_labels()
    usual = view.labels(_identities(map(spelled, odd)))
    stands_for = {
        spelled(label): label for label in odd if identity_of(spelled(label)) not in usual
    }

    def spelling(label: str) -> str:
        text = spelled(label) or label
        return label if label in odd else stands_for.get(text, text)

    return {label: spelling(label) for label in set(labels)}


def enrolled_label(view: View, label: object) -> str:
    text = as_enrolled(view, [str(label)])[str(label)]
    if view.labels(_identities([text])):
        return text
    label_text(label)  # to say so if it could be no label at all
    is_small = view.state.labels <= _MOST_SUGGESTED
    hint = did_you_mean(str(label), label_counts(view)) if is_small else ""
    raise NotEnrolled(f"The gallery has no label {label}.{hint}")


def label_counts(view: View) -> dict[str, int]:
    """The number of images of each label, in sorted order."""
    return dict(sorted(view.labels().values()))


def ids_of_labels(view: View, labels: Iterable[object]) -> Integers:
    return view.members(_identities(enrolled_label(view, label) for label in labels))


def ids_of_paths(view: View, paths: Sequence[PathLike]) -> Integers:
    """Each is where a file lies now, or else its path as the gallery lists it. The bin counts."""
    if not paths:
        return _identities([])
    ids = np.union1d(view.find("file_name", (Path(path).name for path in paths)), view.pile("bin"))
    by_file: dict[Path, list[int]] = {}
    by_text: dict[Path, dict[str, list[int]]] = {}
    for number, (record, root, _) in zip(ids.tolist(), view.entries(ids), strict=True):
        by_text.setdefault(Path(record.path), {}).setdefault(root, []).append(number)
        if root:
            by_file.setdefault(Path(root, record.path).resolve(), []).append(number)
    found = []
    for path in map(Path, paths):
        own = by_file.get(path.resolve())
        if own is None:
            if path not in by_text:
                raise NotEnrolled(
                    f"The gallery has no image {path}.{_enrolled_elsewhere(view, path)}"
                )
            require(
                len(by_text[path]) == 1,
                f"{path} was enrolled from each of {', '.join(by_text[path])}. Give its full path.",
            )
            (own,) = by_text[path].values()
        found += own
    return np.array(found, np.int64)


def _enrolled_elsewhere(view: View, path: Path) -> str:
    """A sentence, with a leading space, if the file's photo was enrolled from another place."""
    ids = view.find("digest", [digest_of(path.read_bytes(), None)] if path.is_file() else [])
    if not len(ids):
        return ""
    record, root, _ = view.entries(ids)[0]
    source = f"from {Path(root, record.path)}" if root else "as an upload"
    return f" That photo was enrolled {source}. To remove it, give --id {ids[0]}."


def enrolled_ids(view: View, numbers: Sequence[int], or_binned: bool = False) -> Integers:
    """Checked, and rising."""
    ids = _as_ids(numbers)
    absent = ids[~view.are_enrolled(ids)]
    if len(absent) and or_binned:
        absent = np.setdiff1d(absent, view.pile("bin"))
    if len(absent):
        raise NotEnrolled(f"The gallery has no image with the id {absent[0]}.")
    return ids


def binned_ids(view: View, numbers: Sequence[int]) -> Integers:
    """Checked, and rising."""
    ids = _as_ids(numbers)
    if len(absent := np.setdiff1d(ids, view.pile("bin"))):
        raise NotEnrolled(f"The bin has no image with the id {absent[0]}.")
    return ids


def kept_under(view: View, labels: Iterable[object]) -> Integers:
    """The images of these labels, with those in the bin. A label may have only such."""
    binned, texts = view.pile("bin"), list(map(str, labels))
    spellings, identities = as_enrolled(view, texts), view.identities(binned)
    in_bin = set(identities.tolist())
    for text in texts:
        if identity_of(spellings[text]) not in in_bin:
            enrolled_label(view, text)
    wanted = _identities(spellings.values())
    return np.union1d(view.members(wanted), binned[np.isin(identities, wanted)])


def _as_ids(numbers: Sequence[int]) -> Integers:
    for number in numbers:
        if not (isinstance(number, int | np.integer) and 0 <= number < 1 << 63):
            raise NotEnrolled(f"An id is a whole number from 0; got {number!r}.")
    return np.unique(np.array(numbers, np.int64))


def strangers_like(view: View, ids: Integers) -> Integers:
    """The strangers of these images' identities: by their label, or by a photo that both have."""
    strangers = view.strangers()
    if not len(strangers):
        return strangers
    digests = {entry.digest for entry in view.entries(ids)}
    identities = view.identities(strangers)
    shared = identities[[entry.digest in digests for entry in view.entries(strangers)]]
    return strangers[np.isin(identities, np.concatenate([view.identities(ids), shared]))]


def parse_filter(view: View, where: Where) -> Filter:
    """From {column: a value or a list of them}. Values are compared as text."""
    if where is None:
        return ()
    require(isinstance(where, Mapping), f"where must map columns to values; got {where!r}.")
    known = {*OWN_COLUMNS, *(view.columns() if where.keys() - OWN_COLUMNS else ())}
    by_spelling = {spelled(name): name for name in known}
    conditions = []
    for name, values in where.items():
        column = name if name in known else by_spelling.get(spelled(str(name)), "")
        require(column, f"No image has a column {name}.{did_you_mean(str(name), known)}")
        is_several = isinstance(values, Iterable) and not isinstance(values, str)
        texts = list(map(str, values)) if is_several else [str(values)]  # type: ignore[call-overload]
        wanted = as_enrolled(view, texts).values() if column == "label" else map(spelled, texts)
        conditions.append((column, frozenset(wanted)))
    return tuple(conditions)


def _identities(labels: Iterable[str]) -> Integers:
    return np.array(list(map(identity_of, labels)), np.int64)
