"""The table of each image's group, which can be corrected and then enrolled."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nearkin.data.catalog import Catalog
from nearkin.data.columns import TEXT, Category, Indices, TextColumn
from nearkin.data.readers.tables import write_items
from nearkin.data.storage.locations import join
from nearkin.seeds import derive_seed


def name_groups(catalog: Catalog, count: int) -> list[str]:
    """Names differ between sets of images, or enrolling two sets would merge their groups."""
    tag = derive_seed(str(catalog.root), *(catalog.paths[row] for row in catalog.spread(100)))
    return [f"new-{tag % 16**6:06x}-{group + 1:0{len(str(count))}}" for group in range(count)]


def is_group_name(label: str) -> bool:
    """Whether `name_groups` made it, so that no person has vouched for it."""
    return bool(re.fullmatch(r"new-[0-9a-f]{6}-\d+", label))


def write_group_table(
    path: Path, catalog: Catalog, groups: Indices, names: Sequence[str], fits: NDArray[np.float32]
) -> None:
    """Group by group, the most typical image first. Full paths let the table be moved."""
    paths = catalog.paths
    if catalog.root is not None:
        paths = TextColumn.of(str(join(catalog.root, name)) for name in paths)
    labels = Category(groups.astype(np.int32), np.array(names, TEXT))
    write_items(path, replace(catalog, paths=paths, labels=labels), np.lexsort((-fits, groups)))
