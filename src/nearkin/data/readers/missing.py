"""The images that a table names and that are not there."""

from dataclasses import replace

from nearkin.data.catalog import Catalog
from nearkin.data.readers.listing import Listing
from nearkin.data.readers.remarks import Remarks
from nearkin.data.storage.retries import is_passing, retried
from nearkin.data.storage.urls import Url

_MOST_CHECKED, _MOST_ASKED_FOR = 200_000, 32


def with_missing_named(listing: Listing) -> Listing:
    """With a warning if any are missing. Other commands skip those as they meet them."""
    catalog = listing.catalog
    if "columns" not in listing.remarks.applied or catalog.root is None:
        return listing
    is_remote = isinstance(catalog.root, Url) or "://" in catalog.paths[0]
    spread = catalog.spread(_MOST_ASKED_FOR if is_remote else _MOST_CHECKED)
    rows = {catalog.paths[row]: row for row in spread}
    missing = [path for path, row in rows.items() if not _is_there(catalog, row)]
    if not missing:
        return listing
    checked = "that it names" if len(spread) == len(catalog) else "that were checked"
    remarks = Remarks()
    remarks.include(listing.remarks)
    remarks.warnings.append(
        f"{listing.name}: {len(missing):,} of the {len(rows):,} images {checked} are not there, "
        f"such as {missing[0]}. Paths start at {catalog.root}. If they are elsewhere, give "
        "--images DIR."
    )
    return replace(listing, remarks=remarks)


@retried
def _is_there(catalog: Catalog, row: int) -> bool:
    try:
        catalog.image(row).size()
    except (OSError, ValueError) as error:
        if is_passing(error):
            raise
        return False
    return True
