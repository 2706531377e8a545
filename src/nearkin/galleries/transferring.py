"""Passing a gallery's contents from one back end to another."""

import shutil
from collections.abc import Callable
from contextlib import closing
from functools import partial

from nearkin.galleries.backend import Backend, View
from nearkin.galleries.contents import Contents
from nearkin.galleries.deciding.details_cache import CACHE_FILE


def transfer(source: Backend, fill: Callable[[Contents], Backend]) -> None:
    """As of one moment. `fill` creates the copy."""

    def copy(view: View) -> Backend:
        target = fill(Contents.of(view))
        # An index of details that was fitted anew would give slightly other confidences.
        if details := view.cached(CACHE_FILE):
            state = target.read(lambda copied: copied.state)
            target.cache(CACHE_FILE, state, partial(shutil.copyfile, details))
        return target

    with closing(source.read(copy)) as target:
        target.reindex()
