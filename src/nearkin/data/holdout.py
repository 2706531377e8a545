"""Setting part of the labelled data aside for validation."""

from typing import NamedTuple

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.seeds import generator

_DEFAULT_SHARE = 0.1
_DEFAULT_MAX_IMAGES = 20_000  # enough to measure with, and quick to embed again and again
_FEWEST_CLASSES = 3
_PAIR = 2  # a query needs another image of its class to find


class Split(NamedTuple):
    """`kind` says what was held out: "classes", "images", "another set" or "nothing"."""

    training: Catalog
    validation: Catalog | None
    kind: str


def default_holdout(catalog: Catalog) -> float:
    """A tenth of what is labelled, or less of a large data set."""
    if catalog.num_classes < 2:
        return 0.0
    return min(_DEFAULT_SHARE, _DEFAULT_MAX_IMAGES / int(catalog.labels.counts().sum()))


def hold_out(catalog: Catalog, share: float, seed: int) -> Split:
    """Hold out a share of a catalog's classes or, with too few, of their images."""
    if share == 0 or catalog.num_classes < 2:
        return Split(catalog, None, "nothing")
    random = generator(seed, "holdout")
    codes, counts = catalog.labels.codes, catalog.labels.counts()
    candidates = np.flatnonzero(counts >= _PAIR)
    wanted = min(round(share * len(counts)), len(candidates), len(counts) - 2)
    if wanted >= _FEWEST_CLASSES:
        held, kind = np.isin(codes, random.choice(candidates, wanted, replace=False)), "classes"
    else:
        quotas = np.minimum(np.maximum(_PAIR, np.round(share * counts)), counts - _PAIR)
        quotas[quotas < _PAIR] = 0
        held, kind = catalog.labels.shuffled_places(random) < np.append(quotas, 0)[codes], "images"
    validation = catalog.take(np.flatnonzero(held))
    if validation.num_classes < 2:
        return Split(catalog, None, "nothing")
    return Split(catalog.take(np.flatnonzero(~held)), validation, kind)
