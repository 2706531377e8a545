"""What `nearkin inspect` reports, and every command says as it starts."""

from typing import Any

from nearkin.data.columns import MISSING
from nearkin.data.readers.listing import Listing
from nearkin.data.readers.part_names import ROLES, STAGES, is_part
from nearkin.progress import log
from nearkin.wording import counted, some_of

Summary = dict[str, Any]

_NAMED_CLASSES = 5


def summarise(listing: Listing) -> Summary:
    catalog = listing.whole()
    remarks = listing.remarks
    notes = list(dict.fromkeys(remarks.notes))
    warnings = list(dict.fromkeys(remarks.warnings))
    if listing.restarts_identities():
        notes.append(
            "The training and test parts both number their identities from the start, so they "
            "are read as different individuals."
        )
    parts = dict(zip(catalog.parts.names.tolist(), catalog.parts.counts().tolist(), strict=True))
    if parts and (outside := len(catalog) - sum(n for part, n in parts.items() if is_part(part))):
        warnings.append(
            f"{counted(outside, 'image')} of {listing.name} are in none of the parts "
            f"{', '.join(STAGES + ROLES)}."
        )
    order = {part: place for place, part in enumerate(STAGES + ROLES)}
    return {
        "data": listing.name,
        "images": len(catalog),
        "labels": catalog.num_classes,
        "unlabelled": int((catalog.labels.codes == MISSING).sum()),
        "cameras": len(catalog.cameras.names),
        "groups": len(catalog.groups.names),
        "boxes": catalog.num_boxes,
        "parts": dict(sorted(parts.items(), key=lambda item: order.get(item[0], len(order)))),
        "some_labels": catalog.labels.names[:_NAMED_CLASSES].tolist(),
        "columns": remarks.columns,
        "ignored": list(dict.fromkeys(remarks.ignored)),
        "notes": notes,
        "warnings": warnings,
    }


def summary_lines(summary: Summary) -> list[str]:
    """All but the warnings."""
    counts = [counted(summary["images"], "image"), _labels(summary)]
    if summary["labels"] and summary["unlabelled"]:
        counts.append(f"{summary['unlabelled']:,} unlabelled")
    counts += [counted(summary[f"{n}s"], n) for n in ("camera", "group") if summary[f"{n}s"]]
    if summary["boxes"]:
        counts.append(f"{summary['boxes']:,} with a box")
    details = []
    if parts := [f"{part} {count:,}" for part, count in summary["parts"].items()]:
        details.append(f"Parts: {some_of(parts)}.")
    if columns := [_source_of(field, name) for field, name in summary["columns"].items()]:
        details.append(f"Columns: {', '.join(columns)}.")
    details += summary["notes"]
    if summary["ignored"]:
        details.append(f"Not used: {'; '.join(summary['ignored'])}.")
    return [f"{summary['data']}: {', '.join(counts)}.", *(f"  {line}" for line in details)]


def announce(listing: Listing) -> None:
    summary = summarise(listing)
    for line in summary_lines(summary):
        log.info(line)
    for warning in summary["warnings"]:
        log.warning(warning)


def _source_of(field: str, column: str) -> str:
    if column.isdigit():
        return f"{field} from column {column}"
    return field if column == field else f"{field} from {column}"


def _labels(summary: Summary) -> str:
    if not summary["labels"]:
        return "no labels"
    more = ", …" if summary["labels"] > len(summary["some_labels"]) else ""
    return f"{counted(summary['labels'], 'label')} ({some_of(summary['some_labels'])}{more})"
