"""Whether details count in a gallery's decision. They cost time and disk, so they must earn it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.galleries.deciding.calibrating import Calibrator, DetailsTrial
from nearkin.galleries.deciding.calibration import Precedent
from nearkin.galleries.deciding.matchers import IndexMatcher
from nearkin.galleries.deciding.pools import Pool
from nearkin.galleries.deciding.stages import MemoryStage, Stage
from nearkin.galleries.deciding.trials import shuffled
from nearkin.matching.index import DetailIndex
from nearkin.matching.lists import ranks_in_runs

MOST_INDEXED = 20_000  # images; beyond, only a shortlist is matched, and only if asked
MOST_MEASURED = 1600  # images; a larger gallery measures on a part of itself

_SMALLEST_SIDE = 48  # pixels
_PLENTY = 0.9  # of known photos named
_LEAST_GAIN = 0.05
_LEAST_HOPEFUL_GAIN = 0.1  # photos of one occasion share their background's details too
_MOST_UNEVENNESS = 0.3  # cows have about 0.1, and groceries 0.4 to 1
_MOST_PER_IDENTITY = 60


class Finding(NamedTuple):
    """`is_measured` if it took a trial, which is not worth repeating after every change."""

    counts: bool
    reason: str
    is_measured: bool = False


def weigh_details(
    calibrator: Calibrator, side: float, precedent: Precedent, measure: Callable[[], DetailsTrial]
) -> Finding:
    """`side` is the size of a typical image."""
    plain, held_out = calibrator.calibration, precedent.calibration
    if side < _SMALLEST_SIDE:
        return Finding(
            False, "the images are too small to have any" if side else "there are only vectors"
        )
    if not calibrator.can_measure:
        if held_out:
            counts = held_out.detailed is not None
            outcome = "helped" if counts else "did not help"
            return Finding(counts, f"they {outcome} with the identities that training held out")
        return Finding(False, "too few identities have several photos to measure whether they help")
    if plain.outlook and plain.outlook.named >= _PLENTY and not plain.outlook.is_of_trained:
        return Finding(False, "the model names nearly all enrolled photos without them")
    return finding_of(measure())


def finding_of(trial: DetailsTrial, has_counted: bool = False) -> Finding:
    """Details that count go on counting for as long as they gain anything.

    Where some identities share their print, a stranger may share it too, and would pass any bar.
    """
    if trial.unevenness > _MOST_UNEVENNESS and not has_counted:
        return Finding(False, "some identities share many, as the packets of one brand do", True)
    least = _LEAST_HOPEFUL_GAIN if trial.calibration.is_hopeful else _LEAST_GAIN
    gain = trial.after - trial.before
    counts = gain > 0 if has_counted else trial.is_clear and gain >= least
    reason = f"a trial named {trial.after:.0%} of photos with them and {trial.before:.0%} without"
    return Finding(
        counts, reason if counts or gain <= 0 else f"{reason}, which is no sure gain", True
    )


def part_of(stage: Stage, most: int = MOST_MEASURED, each: int = _MOST_PER_IDENTITY) -> MemoryStage:
    """Random identities, the new ones first, each with some of its images."""
    ids = shuffled(stage.enrolled())[: 100 * most]
    distinct, firsts, owners = np.unique(
        stage.identities(ids), return_index=True, return_inverse=True
    )
    is_new = stage.are_new(distinct)
    order = np.lexsort((firsts[owners], ~is_new[owners]))
    ids = np.sort(ids[order][ranks_in_runs(owners[order]) < each][:most])
    pool = Pool(ids, stage.identities(ids), stage.groups(ids), stage.vectors(ids))
    return MemoryStage(pool, distinct[is_new], stage.features)


def try_in_memory(stage: MemoryStage, calibrator: Calibrator) -> DetailsTrial:
    """With an index that is made for this trial alone."""
    ids, identities, *_ = stage.pool
    index = DetailIndex.build(list(stage.features(ids)))
    return calibrator.with_details(IndexMatcher(index, ids, identities))
