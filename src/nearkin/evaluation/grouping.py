"""Deciding which photos count as taken together, so that matches among them do not count."""

from dataclasses import replace

from torch import Tensor

from nearkin.data.capture_times import capture_days, has_capture_times
from nearkin.data.catalog import Catalog
from nearkin.data.columns import Category
from nearkin.distributed.messages import on_leader
from nearkin.evaluation.scoring import count_matched
from nearkin.metrics.bursts import find_bursts
from nearkin.progress import log

CAPTURE_DAY = "EXIF capture day"

_ENOUGH_SHARE = 0.25  # of the queries that could be scored without groups
_ENOUGH_QUERIES = 200
_MOST_OPENED = 200_000  # images whose capture time is read
_HOW_TO_FIX = (
    "Give a table with a `group` column that names each photo's day, sighting or video, so that "
    "matches inside a group do not count."
)


def with_groups(queries: Catalog, gallery: Catalog | None = None) -> list[Catalog]:
    """The catalogs, with the groups that count and no others. It says which those are. Collective.

    Groups that the user named always count. Those that were found count if enough queries remain.
    """
    sides = [queries] if gallery is None else [queries, gallery]
    plain = [without_groups(side) for side in sides]
    if queries.grouping == "off" or queries.num_classes == 0:
        return plain
    sides = with_capture_days(sides)
    if not any(side.group_column for side in sides):
        return plain
    source = _describe_groups(next(side for side in sides if side.group_column))
    if not all(side.group_column for side in sides):
        log.warning(f"Only one side has {source}, so matches inside a group still count.")
        return plain
    remaining = count_matched(*sides)
    enough = min(_ENOUGH_QUERIES, _ENOUGH_SHARE * count_matched(*plain))
    if queries.grouping == "named" or remaining >= enough:
        log.info(f"Matches that share {source} do not count. --columns group=none counts them.")
        return sides
    log.warning(
        f"Too few photos have a match that does not share {source}, so such matches count, and "
        "the figure is probably too high. Add photos of the same identities from other occasions."
    )
    return [replace(side, grouping="off") for side in plain]


def without_groups(catalog: Catalog) -> Catalog:
    return replace(catalog, groups=Category.blank(len(catalog)), group_column="")


def _describe_groups(catalog: Catalog) -> str:
    column = catalog.group_column
    return f"their {column}" if column == CAPTURE_DAY else f"their `{column}`"


def warn_of_bursts(catalog: Catalog, vectors: Tensor) -> bool:
    """For images that search each other. Returns whether it warned."""
    is_guarded = catalog.grouping != "absent" or len(catalog.cameras.names) > 1
    evidence = None if is_guarded else find_bursts(vectors, catalog.labels.codes)
    if evidence:
        log.warning(
            f"The photos seem to come in bursts of near-copies: {evidence}. So the figure is "
            f"probably too high for photos of another day. {_HOW_TO_FIX}"
        )
    return evidence is not None


def with_capture_days(sides: list[Catalog]) -> list[Catalog]:
    """Catalogs without groups get their EXIF days, if all of them have those. Collective."""
    if any(side.grouping != "absent" for side in sides):
        return sides
    if not on_leader(lambda: all(map(has_capture_times, sides))):
        return sides
    if sum(map(len, sides)) > _MOST_OPENED:
        log.warning(f"Capture times are read for up to {_MOST_OPENED:,} images. {_HOW_TO_FIX}")
        return sides
    days = on_leader(lambda: list(map(capture_days, sides)))
    return [
        replace(side, groups=groups, group_column=CAPTURE_DAY, grouping="found")
        for side, groups in zip(sides, days, strict=True)
    ]
