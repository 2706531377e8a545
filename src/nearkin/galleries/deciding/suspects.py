"""Images that seem to have the wrong label. A single one could make strangers look like anybody.

A suspect is much nearer to another identity than to its own. It is also a copy of an image there,
or is as far from its own identity as a stranger would be. A true look-alike is neither.
"""

from dataclasses import dataclass, replace

import numpy as np

from nearkin.galleries.backend import Integers, Mask
from nearkin.galleries.deciding.matchers import Matcher
from nearkin.galleries.deciding.pools import NO_IDS
from nearkin.galleries.deciding.rules import Reals, Rule
from nearkin.galleries.deciding.stages import Stage
from nearkin.galleries.deciding.trials import Trials, rehearse, shuffled

Suspects = dict[int, int]  # from each one's id to that of the image which it is like

_DETAILS_WEIGHT = 0.4
_SPREADS = 3
_LEAST_SPREAD = 0.04
_HIGH_MARGINS = 1.25
_WEAKEST_SHARE = 0.1  # of photos, by what speaks for their own identity
_COPY_DISTANCE = 0.1  # as a share of the distance at which strangers lie
_COPY_LEAD = 0.7  # four times as near as its own identity; twins lie about equally near
_SAMPLED = 100  # photos, to see how much speaks for their own identity
_RULE = Rule(details=_DETAILS_WEIGHT)


@dataclass(frozen=True)
class Yardstick:
    """Attributes:
    usual, high: support that is usual for a stranger's best identity, and high for it.
    low: support that is low for a photo's own identity.
    margin: by how much another identity must lead.
    copy: the cosine from which two images are one photo.
    """

    usual: float
    high: float
    low: float
    margin: float
    copy: float


def measure_yardstick(stage: Stage, trials: Trials, matcher: Matcher | None) -> Yardstick:
    """From each photo's third best stranger, as one wrong label can be the best for many photos."""
    rank = -min(3, max(1, stage.labels - 1))
    third, above = np.quantile(np.sort(_RULE.support(trials.as_strangers))[:, rank], [0.5, 0.8])
    margin = _SPREADS * max(_LEAST_SPREAD, above - third)
    usual, high = third + margin / 2, third + _HIGH_MARGINS * margin
    copy = 1 - _COPY_DISTANCE * (1 - np.median(np.sort(trials.scores[:, 1:])[:, rank]))
    lenient = Yardstick(*map(float, (usual, high, high, margin, copy)))
    sample = _alone(stage, shuffled(trials.ids)[:_SAMPLED], NO_IDS, matcher)
    is_plain = sample.sees_itself & (_examine(sample, lenient)[1] == 0)
    own = _RULE.support(sample.as_themselves)[is_plain, 0]
    return replace(
        lenient, low=float(min(high, np.quantile(own, _WEAKEST_SHARE))) if len(own) else lenient.low
    )


def worth_examining(trials: Trials, yardstick: Yardstick) -> Integers:
    """The photos that did well as strangers, and the images that they were taken for."""
    rows, columns = np.nonzero(_RULE.support(trials.as_strangers) > yardstick.high)
    return np.union1d(trials.ids[rows], trials.nearest[rows, 1 + columns])


def find_suspects(
    stage: Stage, ids: Integers, yardstick: Yardstick, known: Suspects, matcher: Matcher | None
) -> Suspects:
    """Those among the ids, beside the known ones. Of a copy and its original, only one is taken."""
    found = dict(known)
    ids = np.setdiff1d(ids, ids_of(found))[::-1]  # of two equal ones, the later is the suspect
    _, leads = _examine(_alone(stage, ids, ids_of(found), matcher), yardstick)
    for place in np.argsort(-leads.round(2), kind="stable")[: np.count_nonzero(leads)]:
        again = _alone(stage, ids[place : place + 1], ids_of(found), matcher)
        (like,), (lead,) = _examine(again, yardstick)
        if lead:
            found[int(ids[place])] = int(like)
    return found


def former_strangers(stage: Stage, trials: Trials, yardstick: Yardstick) -> tuple[Suspects, Mask]:
    """Strangers' photos that have been enrolled since; and all trials that may show the same."""
    rows = np.arange(len(trials))
    columns = 1 + trials.cosines[:, 1:].argmax(1)
    nearest = trials.nearest[rows, columns]
    is_copy = trials.cosines[rows, columns] >= yardstick.copy
    is_copy[is_copy] = stage.may_be_copies(trials.ids[is_copy], nearest[is_copy])
    taken_for = stage.identities(nearest)
    is_alike = np.isin(taken_for, taken_for[is_copy])
    is_alike &= _RULE.best_claim(trials.as_strangers) > yardstick.high
    is_same = is_alike | np.isin(trials.identities, trials.identities[is_copy])
    return dict(zip(trials.ids[is_copy].tolist(), nearest[is_copy].tolist(), strict=True)), is_same


def are_taken_for(stage: Stage, trials: Trials, ids: Integers, yardstick: Yardstick) -> Mask:
    """The trials in which the identity of one of these images has much support."""
    rows, columns = np.nonzero(_RULE.support(trials.as_strangers) > yardstick.high)
    is_theirs = np.isin(stage.identities(trials.nearest[rows, 1 + columns]), stage.identities(ids))
    return np.isin(np.arange(len(trials)), rows[is_theirs])


def ids_of(suspects: Suspects) -> Integers:
    return np.array(list(suspects), np.int64)


def _alone(stage: Stage, ids: Integers, left_out: Integers, matcher: Matcher | None) -> Trials:
    return rehearse(stage, list(ids[:, None]), left_out, matcher, hides_occasion=False)


def _examine(trials: Trials, yardstick: Yardstick) -> tuple[Integers, Reals]:
    """The image that each is like, and by how much its identity leads; or 0 if it is no suspect."""
    support = _RULE.support(trials.as_themselves)
    rows, columns = np.arange(len(trials)), 1 + support[:, 1:].argmax(1)
    own, other = support[:, 0], support[rows, columns]
    is_copy = (trials.cosines[rows, columns] >= yardstick.copy) & (other - own > _COPY_LEAD)
    is_astray = trials.sees_itself & (own < yardstick.low) & (other > yardstick.usual)
    is_suspect = (is_copy | is_astray) & (other - own > yardstick.margin)
    return trials.nearest[rows, columns], np.where(is_suspect, other - own, 0)
