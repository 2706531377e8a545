"""Who plays the stranger when a gallery is calibrated, and the trials that they give.

The best are the strangers that it was given. Next come its own identities in turn, if they are new
to the model, and then those that the model's training held out. Trained identities lie too far
apart to play strangers, so with nothing else they give only a guess.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.galleries.backend import Integers
from nearkin.galleries.deciding import suspects
from nearkin.galleries.deciding.calibration import ENOUGH_STRANGERS, Basis, Precedent
from nearkin.galleries.deciding.matchers import Matcher
from nearkin.galleries.deciding.pools import NO_IDS
from nearkin.galleries.deciding.rules import Rule, fisher_z
from nearkin.galleries.deciding.scoring import UNSEEN
from nearkin.galleries.deciding.stages import Stage
from nearkin.galleries.deciding.tails import Table, merit_reached_by, table_of
from nearkin.galleries.deciding.trials import Trials, choose_sightings, rehearse, shuffled

MOST_PHOTOS = 20_000  # that are tried

_USUAL_PHOTOS = 2000
_MATCHED_PHOTOS = 700  # that are tried with details
_ACCEPTED_PHOTOS = 20  # for a low rate, enough photos are tried that so many pass
_FEWEST_STRANGERS, _PLENTY_OF_STRANGERS = 3, 30  # identities
_TRAINED_SHARE = 0.6  # of a trained photo's own score, that a new photo would get


class Parts(NamedTuple):
    """Attributes:
    seen: the enrolled photos that have an image of their identity from another occasion.
    known: the same, as new photos would score.
    strangers: the given ones if `are_given`; else enrolled photos in that part.
    cast: those that the tables are foretold from. Enrolled photos join a few given strangers.
    """

    seen: Trials
    known: Trials
    strangers: Trials
    are_given: bool
    cast: Trials


class Rehearsal:
    """Attributes:
    are_new: whether the enrolled photos that are tried are of identities new to the model.
    suspects, yardstick: the images that were left out, and what they were judged by.
    plain: the trials without details.
    """

    def __init__(self, stage: Stage, rate: float, precedent: Precedent) -> None:
        self._stage = stage
        self.suspects: suspects.Suspects = {}
        self.yardstick: suspects.Yardstick | None = None

        ids = shuffled(stage.enrolled())[: 10 * MOST_PHOTOS]
        distinct, owners = np.unique(stage.identities(ids), return_inverse=True)
        is_new = stage.are_new(distinct)
        held_out = precedent.calibration
        needed = min(ENOUGH_STRANGERS, held_out.identities) if held_out else _FEWEST_STRANGERS
        has_enough_new = bool(is_new.sum() >= needed)
        self.are_new = has_enough_new or bool(is_new.all())

        count = min(MOST_PHOTOS, max(_USUAL_PHOTOS, round(_ACCEPTED_PHOTOS / rate)))
        cast = ids[is_new[owners]] if has_enough_new else ids
        self._enrolled = self._try_enrolled(choose_sightings(stage, cast, count), None)
        self._given = self._try_strangers()
        self.basis = self._choose_basis(has_enough_new, precedent)
        self._lift = self._guess_lift(rate, precedent) if self.basis == "guess" else 0.0
        self.plain = self._parts(self._enrolled, self._given)

    @property
    def matched_strangers(self) -> Integers:
        return np.concatenate([NO_IDS, *self._to_match(self._given)])

    def with_details(self, matcher: Matcher) -> Parts:
        enrolled = self._try_enrolled(self._to_match(self._enrolled), matcher)
        given = rehearse(self._stage, self._to_match(self._given), self._left_out, matcher)
        return self._parts(enrolled, given)

    @property
    def _left_out(self) -> Integers:
        return suspects.ids_of(self.suspects)

    def _to_match(self, trials: Trials) -> list[Integers]:
        rows = np.flatnonzero(self._stage.have_pictures(trials.ids))[:_MATCHED_PHOTOS]
        return trials.take(rows).by_sighting()

    def _try_enrolled(self, sightings: list[Integers], matcher: Matcher | None) -> Trials:
        """Suspects are found on the way. Trials that they may have swayed are repeated."""
        stage, earlier = self._stage, self._left_out
        trials = rehearse(stage, sightings, earlier, matcher)
        judged = trials.take(trials.sees_others)
        if not len(judged):
            return trials
        yardstick = suspects.measure_yardstick(stage, judged, matcher)
        self.yardstick = yardstick
        # Details tell a copy from its original better, so earlier pairs are judged again.
        given = {number: like for number, like in self.suspects.items() if number < 0}
        pairs = np.array([pair for pair in self.suspects.items() if pair[0] >= 0], np.int64)
        examined = np.union1d(suspects.worth_examining(judged, yardstick), pairs)
        self.suspects = suspects.find_suspects(stage, examined, yardstick, given, matcher)
        found = np.setdiff1d(self._left_out, earlier)
        if not len(found):
            return trials
        is_suspect = np.isin(trials.ids, found)
        is_swayed = is_suspect | suspects.are_taken_for(stage, trials, found, yardstick)
        is_repeated = np.isin(trials.sightings, trials.sightings[is_swayed])
        again = trials.take(is_repeated & ~is_suspect).by_sighting()
        repeated = rehearse(stage, again, self._left_out, matcher)
        return Trials.joined([trials.take(~is_repeated), repeated]).in_order_of(trials.ids)

    def _try_strangers(self) -> Trials:
        stage = self._stage
        sightings = choose_sightings(stage, shuffled(stage.strangers()), MOST_PHOTOS)
        trials = rehearse(stage, sightings if stage.labels else [], self._left_out)
        trials = trials.take(trials.sees_others)
        if not len(trials):
            return trials
        yardstick = self.yardstick or suspects.measure_yardstick(stage, trials, None)
        copies, is_enrolled = suspects.former_strangers(stage, trials, yardstick)
        self.suspects |= copies
        return trials.take(~is_enrolled)

    def _choose_basis(self, has_enough_new: bool, precedent: Precedent) -> Basis:
        has_others = self._enrolled.sees_others.any()
        if len(self._given):
            return "strangers"
        if has_enough_new and has_others:
            return "identities"
        if precedent.calibration:
            return "model"
        return "guess" if has_others or precedent.pair_threshold else "none"

    def _guess_lift(self, rate: float, precedent: Precedent) -> float:
        """What takes their threshold half way to 1, and at least to that for one pair of images."""
        tried = self._enrolled.take(self._enrolled.sees_others)
        if not len(tried):
            return 0.0
        flattered = merit_reached_by(table_of_scores(tried), rate)
        guess = max((1 + np.tanh(flattered)) / 2, precedent.pair_threshold or -1)
        return max(0.0, float(fisher_z(guess) - flattered))

    def _parts(self, enrolled: Trials, given: Trials) -> Parts:
        scores = enrolled.scores.copy()
        own, others = scores[:, 0], scores[:, 1:]
        others[others > UNSEEN] = np.tanh(fisher_z(others[others > UNSEEN]) + self._lift)
        if not self.are_new:
            own[:] = np.tanh(_TRAINED_SHARE * fisher_z(own))
        as_new = replace(enrolled, scores=scores)
        playing = as_new.take(enrolled.sees_others)
        strangers = given if len(given) else playing
        are_few = 0 < len(np.unique(given.identities)) < _PLENTY_OF_STRANGERS
        return Parts(
            seen=enrolled.take(enrolled.sees_itself),
            known=as_new.take(enrolled.sees_itself),
            strangers=strangers,
            are_given=bool(len(given)),
            cast=Trials.joined([given, playing]) if are_few and self.are_new else strangers,
        )


def table_of_scores(strangers: Trials) -> Table:
    support = Rule().best_claim(strangers.as_strangers)
    return table_of(support, support, strangers.identities)
