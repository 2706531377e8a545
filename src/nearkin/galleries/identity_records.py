"""An identity's record: fields such as a price, which answers carry and filters see."""

import json
import math
import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from nearkin.data.readers.options import DEFAULTS, ReadOptions
from nearkin.data.storage.locations import locate
from nearkin.errors import InputError, require
from nearkin.galleries import editing, finding
from nearkin.galleries.backend import OWN_COLUMNS, Change, Json, NotEnrolled, View
from nearkin.galleries.labels import identity_of, spelled
from nearkin.galleries.record_tables import read_records
from nearkin.progress import log
from nearkin.wording import counted, some_of

MOST_RECORD_BYTES = 1 << 16  # as JSON. Every answer carries it

_LONGEST_FIELD = 200
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True)
class Described:
    """See `Gallery.describe`."""

    described: int
    unchanged: int
    not_enrolled: list[str]
    fields: list[str]


def records_of(view: View, labels: Iterable[object] | None) -> dict[str, Json]:
    """Of these enrolled labels, or of all. Those without a record are left out."""
    if labels is None:
        names = list(finding.label_counts(view))
    else:
        names = [finding.enrolled_label(view, label) for label in labels]
    return {name: record for name, record in _stored(view, names).items() if record}


def read(records: object, lists: Collection[str], options: ReadOptions) -> dict[str, Json]:
    """From a table or a mapping, with plain values and each field's name as `spelled`."""
    if isinstance(records, str | os.PathLike):
        records = read_records(locate(records), lists, options)
    else:
        require(not lists and options == DEFAULTS, "lists, columns and encoding are for a table.")
    if not isinstance(records, Mapping):
        raise InputError(f"records must be a table, or map labels to fields; got {records!r:.100}.")
    return {str(label): _checked_record(str(label), record) for label, record in records.items()}


def describe(change: Change, given: Mapping[str, Json], replace: bool) -> Described:
    """A field of None is dropped. Those that are not given stay, unless they are to be replaced."""
    spellings = finding.as_enrolled(change, given)
    identities = np.array(list(map(identity_of, spellings.values())), np.int64)
    records = _stored(change, [each.label for each in change.labels(identities).values()])
    absent = [label for label in given if spellings[label] not in records]
    if absent and not records:
        if len(absent) == 1:
            finding.enrolled_label(change, absent[0])  # which suggests a likelier one
        raise NotEnrolled(f"The gallery has none of these labels: {some_of(absent)}.")
    if replace:
        records = dict.fromkeys(records)
    else:
        given = _as_spelled_before(change, given)
    for label, fields in given.items():
        if (name := spellings[label]) in records:
            records[name] = _updated(name, records[name] or {}, fields)
    described = editing.describe(change, records)
    names = list(dict.fromkeys(name for fields in given.values() for name in fields))
    if absent:
        count = counted(len(absent), "label")
        log.warning(f"Left out {count} that the gallery does not have: {some_of(absent)}.")
    if warning := hidden_from_filters(names):
        log.warning(warning)
    return Described(described, len(records) - described, absent, names)


def hidden_from_filters(fields: Iterable[str]) -> str | None:
    """A warning, if some of them have the name of one of an image's own columns."""
    hidden = some_of([name for name in fields if name in OWN_COLUMNS])
    return f"A filter on {hidden} looks at each image, not at its record." if hidden else None


def _as_spelled_before(view: View, given: Mapping[str, Json]) -> dict[str, Json]:
    """Or `Price` would come in beside `price`, and leave the old one standing."""
    names = {name for fields in given.values() for name in fields}
    known = view.columns()
    by_case = {name.casefold(): name for name in sorted(known - names)}
    former = {name: by_case.pop(name.casefold(), name) for name in sorted(names - known)}
    return {
        label: {former.get(name, name): value for name, value in fields.items()}
        for label, fields in given.items()
    }


def _stored(view: View, labels: list[str]) -> dict[str, Json | None]:
    identities = np.array(list(map(identity_of, labels)), np.int64)
    return dict(zip(labels, view.records(identities), strict=True))


def _updated(label: str, record: Json, fields: Json) -> Json | None:
    kept = {name: value for name, value in (record | fields).items() if value is not None}
    require(
        len(json.dumps(kept, ensure_ascii=False).encode()) <= MOST_RECORD_BYTES,
        f"The record of {label} would be over the limit of {MOST_RECORD_BYTES >> 10} kB.",
    )
    return kept or None


def _checked_record(label: str, record: object) -> Json:
    if not isinstance(record, Mapping):
        raise InputError(f"The record of {label} must map fields to values; got {record!r:.100}.")
    fields: Json = {}
    for given, value in record.items():
        name = spelled(given) if isinstance(given, str) else ""
        require(
            0 < len(name) <= _LONGEST_FIELD and "=" not in name and not _UNSTORABLE.search(name),
            f"A field's name must be text of 1 to {_LONGEST_FIELD} characters, without the = that "
            f"filters use; got {given!a:.100}.",
        )
        require(name not in fields, f"The record of {label} has the field {name} twice.")
        fields[name] = _checked_value(f"{name} of {label}", value)
    return fields


def _checked_value(where: str, value: object) -> object:
    if isinstance(value, list | tuple | np.ndarray):
        return [_checked_scalar(where, each) for each in value]
    return None if value is None else _checked_scalar(where, value)


def _checked_scalar(where: str, given: object) -> object:
    value = given.item() if isinstance(given, np.generic) else given
    if isinstance(value, str):
        require(not _UNSTORABLE.search(value), f"{where} holds a NUL, or bytes that are not text.")
    elif not (isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))):
        raise InputError(
            f"{where} must be text, a finite number, true or false, or a list of those; got "
            f"{value!r:.100}."
        )
    return value
