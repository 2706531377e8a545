"""What `compress` and `distill` plan alike: which images judge a model against its original."""

import numpy as np

from nearkin.data.catalog import Catalog
from nearkin.data.holdout import default_holdout
from nearkin.errors import require
from nearkin.models.trained_classes import TrainedClasses
from nearkin.planning.data import read_data, split_data, usable_images
from nearkin.planning.plan import EarlierStart, Inputs, RunData
from nearkin.seeds import generator
from nearkin.settings.request import Request
from nearkin.training.setup import LabelUse

_CHECKED_SHARE = 0.1
_FEWEST_CHECKED = 8
_MOST_CHECKED = 256
_FEWEST_LEFT = 4  # images to train on
_FEWEST_NEW_CLASSES = 3
_LARGEST_HOLDOUT = 0.5


def read_for_imitation(
    request: Request, inputs: Inputs, inherited: TrainedClasses, earlier: EarlierStart | None
) -> RunData:
    """If nothing validates, some images are set aside. Collective."""
    sets = read_data(request, inputs, earlier)
    usable = usable_images(sets.training, LabelUse.IGNORED, inputs)
    if sets.validation is None and earlier is None and "holdout_by" not in request:
        _hold_out_as_the_original(request, usable, inherited)
    split = split_data(request, sets, usable, inherited, earlier)
    if split.validation is not None:
        return RunData.of(sets, split, inherited)
    # A run that an earlier release began set none aside, and its config does not say so.
    usual = min(_MOST_CHECKED, int(_CHECKED_SHARE * len(usable))) if earlier is None else 0
    count = request.resolve("check_images", usual if usual >= _FEWEST_CHECKED else 0)
    if not count:
        return RunData.of(sets, split, inherited)
    require(
        _FEWEST_CHECKED <= count <= len(usable) - _FEWEST_LEFT,
        f"--check-images must be 0, or at least {_FEWEST_CHECKED}, and leave {_FEWEST_LEFT} of the "
        f"{len(usable):,} images to train on; got {count}.",
    )
    order = generator(request.resolve("seed"), "checked images").permutation(len(usable))
    split = split._replace(training=usable.take(np.sort(order[count:])))
    return RunData.of(sets, split, inherited, usable.take(np.sort(order[:count])))


def _hold_out_as_the_original(request: Request, usable: Catalog, known: TrainedClasses) -> None:
    """The few classes that the original never trained on are those that set its threshold."""
    new = int((~known.among(usable.labels.names)).sum())
    if _FEWEST_NEW_CLASSES <= new <= _LARGEST_HOLDOUT * usable.num_classes:
        request.resolve("holdout", new / usable.num_classes)
    elif new < _FEWEST_NEW_CLASSES:  # only images can be held out, and a few show the agreement
        request.resolve("holdout", min(_CHECKED_SHARE, default_holdout(usable)))
