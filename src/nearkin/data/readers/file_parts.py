"""Parts that the names of whole files mark, such as train-00001.tar and list_query.txt."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.columns import Category
from nearkin.data.readers.layouts import Layout
from nearkin.data.readers.part_names import is_part, join_parts, read_part_name
from nearkin.data.readers.suffixes import stem_of


def parts_of_files(paths: Sequence[str]) -> dict[str, str]:
    """Each file's part, by its name or its folders. It is empty for a file that is in none."""
    folders = [path[: path.rfind("/") + 1] for path in paths]
    layout = Layout(Counter(folders))
    named = [read_part_name(stem_of(path)).part for path in paths]
    if sum(map(bool, named)) < len(paths) / 2:  # bullet_train.tar among a thousand classes
        named = [""] * len(paths)
    return {
        path: join_parts(own, layout.part_of(folder))
        for path, folder, own in zip(paths, folders, named, strict=True)
    }


def with_outer_parts(catalog: Catalog, outer: Category) -> Catalog:
    """Add the part of each record's file to the part that the record has within it."""
    if not len(outer.names):
        return catalog
    inner = catalog.parts
    if not len(inner.names):
        return replace(catalog, parts=outer)
    _, firsts, kinds = np.unique(
        (outer.codes.astype(np.int64) << 32) + inner.codes, return_index=True, return_inverse=True
    )
    joined = Category.of(_joined(outer[row], inner[row]) for row in firsts)
    return replace(catalog, parts=Category(joined.codes[kinds], joined.names))


def _joined(outer: str, inner: str) -> str:
    return join_parts(outer, inner) if is_part(inner) else inner or outer
