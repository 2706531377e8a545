"""Fitting a gallery's decision, on the best strangers that can be had.

Those are the strangers that it was given; or else its own identities in turn, if they are new to
the model; or else those that the model's training held out. Trained identities lie too far apart
to play strangers, so with nothing else they give only a guess.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.galleries.backend import Integers
from nearkin.galleries.deciding import suspects
from nearkin.galleries.deciding.calibration import (
    DECISION,
    ENOUGH_STRANGERS,
    SCORE_ALONE,
    Basis,
    Calibration,
)
from nearkin.galleries.deciding.decisions import (
    Fitted,
    can_fit,
    fit_decision,
    rules_to_try,
    taken_over,
)
from nearkin.galleries.deciding.matchers import Matcher
from nearkin.galleries.deciding.outlook import look_ahead
from nearkin.galleries.deciding.pools import NO_IDS
from nearkin.galleries.deciding.rules import SAME_PHOTO, Rule, fisher_z
from nearkin.galleries.deciding.scoring import UNSEEN
from nearkin.galleries.deciding.stages import Stage
from nearkin.galleries.deciding.tails import (
    Table,
    among_more,
    merit_reached_by,
    spread_between,
    table_of,
)
from nearkin.galleries.deciding.trials import Trials, choose_sightings, rehearse, shuffled
from nearkin.metrics.intervals import is_clearly_better, sums_by_identity
from nearkin.models.metadata import ModelMetadata
from nearkin.records import from_dict

MOST_PHOTOS = 20_000  # that are tried

_USUAL_PHOTOS = 2000
_MATCHED_PHOTOS = 700  # that are tried with details
_ACCEPTED_PHOTOS = 20  # for a low rate, enough photos are tried that so many pass
_FEWEST_STRANGERS = 3  # identities
_TRAINED_SHARE = 0.6  # of a trained photo's own score, that a new photo would get
_DEFAULT_DETAILS = 0.4
_GAIN_RATES = (1, 5)  # times the rate


class Precedent(NamedTuple):
    """What a model's held-out classes showed.

    Attributes:
        pair_threshold: for one pair of images. Earlier formats of a model hold only that.
    """

    calibration: Calibration | None = None
    pair_threshold: float | None = None

    @staticmethod
    def of(metadata: ModelMetadata) -> "Precedent":
        calibration = from_dict(Calibration, metadata.decision) if metadata.decision else None
        return Precedent(
            calibration, (metadata.calibration and metadata.calibration["threshold"]) or None
        )


class DetailsTrial(NamedTuple):
    """A calibration with details, and the shares of the same photos named without and with them.

    `unevenness` is how much strangers differ in the evidence that they get for others.
    """

    calibration: Calibration
    before: float = 0.0
    after: float = 0.0
    is_clear: bool = False
    unevenness: float = 0.0


class Calibrator:
    """Attributes:
    calibration: without details.
    can_measure: whether trials can show if details help.
    """

    def __init__(self, stage: Stage, rate: float, precedent: Precedent) -> None:
        self._stage = stage
        self._rate = rate
        self._precedent = precedent
        self._suspects: suspects.Suspects = {}
        self._yardstick: suspects.Yardstick | None = None
        count = min(MOST_PHOTOS, max(_USUAL_PHOTOS, round(_ACCEPTED_PHOTOS / rate)))
        ids, self._are_new = self._cast()
        self._enrolled = self._try_enrolled(choose_sightings(stage, ids, count), None)
        self._strangers = self._try_strangers()
        self._basis = self._choose_basis()
        self._lift = self._guess_lift() if self._basis == "guess" else 0.0
        self.can_measure = self._basis != "model" and can_fit(self._known(self._enrolled))
        self.calibration = self._calibrate()

    @property
    def matched_strangers(self) -> Integers:
        return np.concatenate([NO_IDS, *self._to_match(self._strangers)])

    def by_score_alone(self) -> Calibration:
        """As a gallery of version 1 has it."""
        known = self._enrolled.take(self._enrolled.sees_itself)
        firsts, _ = Rule().judge(known.as_themselves)
        is_named = (firsts == 0) & (known.scores[:, 0] >= (self.calibration.threshold or -1))
        named = float(is_named.mean()) if len(known) else None
        return replace(
            self.calibration, version=SCORE_ALONE, plain=None, outlook=None, named_right=named
        )

    def with_details(self, matcher: Matcher) -> DetailsTrial:
        """It has no `detailed` decision if nobody could play a stranger."""
        enrolled = self._try_enrolled(self._to_match(self._enrolled), matcher)
        strangers = rehearse(self._stage, self._to_match(self._strangers), self._left_out, matcher)
        detailed = self._fit(enrolled, strangers, with_details=True)
        if detailed is None or self._plain is None:
            return DetailsTrial(self.calibration)
        calibration = self._foreseeing(
            replace(self.calibration, detailed=detailed.decision), detailed, enrolled
        )
        if not self.can_measure:
            return DetailsTrial(calibration)
        known = self._known(enrolled)
        rates = [min(0.5, factor * self._rate) for factor in _GAIN_RATES]
        before, after = (
            np.mean([each.are_named(known, rate) for rate in rates], 0)
            for each in (self._plain, detailed)
        )
        is_clear = is_clearly_better(
            *(sums_by_identity(known.identities, n) for n in (after, before))
        )
        without, with_them = (
            float(each.are_named(known, self._rate).mean()) for each in (self._plain, detailed)
        )
        tried = self._playing_strangers(enrolled, strangers)
        unevenness = spread_between(tried.as_strangers.evidence.max(1), tried.identities)
        return DetailsTrial(calibration, without, with_them, is_clear, unevenness)

    @property
    def _left_out(self) -> Integers:
        return suspects.ids_of(self._suspects)

    def _to_match(self, trials: Trials) -> list[Integers]:
        rows = np.flatnonzero(self._stage.have_pictures(trials.ids))[:_MATCHED_PHOTOS]
        return trials.take(rows).by_sighting()

    def _cast(self) -> tuple[Integers, bool]:
        """Images of the identities that are new to the model, if there are enough."""
        ids = shuffled(self._stage.enrolled())[: 10 * MOST_PHOTOS]
        distinct, owners = np.unique(self._stage.identities(ids), return_inverse=True)
        is_new = self._stage.are_new(distinct)
        held_out = self._precedent.calibration
        needed = min(ENOUGH_STRANGERS, held_out.identities) if held_out else _FEWEST_STRANGERS
        self._has_enough_new = bool(is_new.sum() >= needed)
        return (ids[is_new[owners]], True) if self._has_enough_new else (ids, bool(is_new.all()))

    def _try_enrolled(self, sightings: list[Integers], matcher: Matcher | None) -> Trials:
        """Suspects are found on the way. Trials that they may have swayed are repeated."""
        stage = self._stage
        trials = rehearse(stage, sightings, self._left_out, matcher)
        judged = trials.take(trials.sees_others)
        if not len(judged):
            return trials
        yardstick = suspects.measure_yardstick(stage, judged, matcher)
        self._yardstick = self._yardstick or yardstick
        earlier = self._suspects
        self._suspects = suspects.find_suspects(
            stage, suspects.worth_examining(judged, yardstick), yardstick, earlier, matcher
        )
        found = np.setdiff1d(self._left_out, suspects.ids_of(earlier))
        if not len(found):
            return trials
        is_swayed = np.isin(trials.ids, found) | suspects.are_taken_for(
            stage, trials, found, yardstick
        )
        is_repeated = np.isin(trials.sightings, trials.sightings[is_swayed])
        again = trials.take(is_repeated & ~np.isin(trials.ids, found)).by_sighting()
        repeated = rehearse(stage, again, self._left_out, matcher)
        return Trials.joined([trials.take(~is_repeated), repeated]).in_order_of(trials.ids)

    def _try_strangers(self) -> Trials:
        stage = self._stage
        sightings = choose_sightings(stage, shuffled(stage.strangers()), MOST_PHOTOS)
        trials = rehearse(stage, sightings if stage.labels else [], self._left_out)
        trials = trials.take(trials.sees_others)
        if not len(trials):
            return trials
        yardstick = self._yardstick or suspects.measure_yardstick(stage, trials, None)
        copies, is_enrolled = suspects.former_strangers(stage, trials, yardstick)
        self._suspects |= copies
        return trials.take(~is_enrolled)

    def _choose_basis(self) -> Basis:
        if len(self._strangers):
            return "strangers"
        if self._has_enough_new and self._enrolled.sees_others.any():
            return "identities"
        if self._precedent.calibration:
            return "model"
        return (
            "guess"
            if self._enrolled.sees_others.any() or self._precedent.pair_threshold
            else "none"
        )

    def _guess_lift(self) -> float:
        """What takes their threshold half way to 1, and at least to that for one pair of images."""
        tried = self._enrolled.take(self._enrolled.sees_others)
        if not len(tried):
            return 0.0
        flattered = merit_reached_by(_table_of_scores(tried), self._rate)
        guess = max((1 + np.tanh(flattered)) / 2, self._precedent.pair_threshold or -1)
        return max(0.0, float(fisher_z(guess) - flattered))

    def _known(self, enrolled: Trials) -> Trials:
        """As new photos would score."""
        known = self._lifted(enrolled.take(enrolled.sees_itself))
        if self._are_new:
            return known
        scores = known.scores.copy()
        scores[:, 0] = np.tanh(_TRAINED_SHARE * fisher_z(scores[:, 0]))
        return replace(known, scores=scores)

    def _playing_strangers(self, enrolled: Trials, strangers: Trials) -> Trials:
        return strangers if len(strangers) else self._lifted(enrolled.take(enrolled.sees_others))

    def _lifted(self, trials: Trials) -> Trials:
        scores = trials.scores.copy()
        others = scores[:, 1:]
        others[others > UNSEEN] = np.tanh(fisher_z(others[others > UNSEEN]) + self._lift)
        return replace(trials, scores=scores)

    def _fit(self, enrolled: Trials, strangers: Trials, with_details: bool) -> Fitted | None:
        tried, known = self._playing_strangers(enrolled, strangers), self._known(enrolled)
        held_out = self._precedent.calibration
        inherited = held_out and (held_out.detailed if with_details else held_out.plain)
        if self._basis == "model" and inherited:
            return taken_over(inherited.among_more(self._size_factor).not_below(tried))
        if not len(tried) or (self._basis == "strangers" and not (len(strangers) or self._are_new)):
            return None
        labels = self._stage.labels if self._basis != "guess" else 0  # rivals would undo the lift
        rules = rules_to_try(labels, with_details)
        if not can_fit(known):
            has_rivals = len(rules_to_try(labels, False)) > 1
            rules = [
                inherited.rule
                if inherited and has_rivals
                else Rule(_DEFAULT_DETAILS * with_details)
            ]
        return fit_decision(known, tried, rules)

    @property
    def _size_factor(self) -> float:
        held_out = self._precedent.calibration
        return self._stage.labels / max(1, held_out.enrolled_labels - 1) if held_out else 1

    def _calibrate(self) -> Calibration:
        tried = self._playing_strangers(self._enrolled, self._strangers)
        self._plain = self._fit(self._enrolled, self._strangers, with_details=False)
        scores = _table_of_scores(tried) if len(tried) else None
        photos, identities = len(tried), len(np.unique(tried.identities))
        if self._basis == "model" and (held_out := self._precedent.calibration) and held_out.scores:
            scores = among_more(held_out.scores, self._size_factor)
            photos, identities = held_out.photos, held_out.identities
        threshold = self._precedent.pair_threshold
        if scores:
            threshold = min(SAME_PHOTO, float(np.tanh(merit_reached_by(scores, self._rate))))
        calibration = Calibration(
            version=DECISION,
            false_accept_rate=self._rate,
            threshold=threshold,
            scores=scores,
            plain=self._plain and self._plain.decision,
            basis=self._basis,
            photos=photos,
            identities=identities,
            enrolled_labels=self._stage.labels,
        )
        return self._foreseeing(calibration, self._plain, self._enrolled)

    def _foreseeing(
        self, calibration: Calibration, fitted: Fitted | None, enrolled: Trials
    ) -> Calibration:
        known = enrolled.take(enrolled.sees_itself)
        outlook = fitted and look_ahead(fitted, known, self._rate, not self._are_new)
        has_groups = len(known) and np.mean(self._stage.groups(known.ids) != 0) > 0.5
        return replace(
            calibration,
            named_right=outlook.named if outlook else None,
            is_hopeful=not (has_groups and self._are_new),
            outlook=outlook,
            yardstick=self._yardstick,
            suspects=[list(pair) for pair in self._suspects.items()],
        )


def _table_of_scores(strangers: Trials) -> Table:
    support = Rule().best_support(strangers.as_strangers)
    return table_of(support, support, strangers.identities)
