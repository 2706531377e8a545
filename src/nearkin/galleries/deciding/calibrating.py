"""From a rehearsal's trials to a calibration, without details and with them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.galleries.deciding.calibration import DECISION, SCORE_ALONE, Calibration, Precedent
from nearkin.galleries.deciding.decisions import (
    Fitted,
    can_fit,
    fit_decision,
    has_rivals,
    taken_over,
)
from nearkin.galleries.deciding.matchers import Matcher
from nearkin.galleries.deciding.outlook import look_ahead
from nearkin.galleries.deciding.rehearsal import Parts, Rehearsal, table_of_scores
from nearkin.galleries.deciding.rules import SAME_PHOTO, Rule
from nearkin.galleries.deciding.stages import Stage
from nearkin.galleries.deciding.tails import among_more, merit_reached_by, spread_between
from nearkin.galleries.deciding.trials import Trials
from nearkin.galleries.deciding.weights import USUAL_DETAILS, Terms
from nearkin.metrics.intervals import is_clearly_better, sums_by_identity

_GAIN_RATES = (1, 5)  # times the rate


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
        self._held_out = precedent.calibration
        self.rehearsal = rehearsal = Rehearsal(stage, rate, precedent)
        self.can_measure = rehearsal.basis != "model" and can_fit(rehearsal.plain.known)
        self._plain = self._fit(rehearsal.plain, with_details=False)
        calibration = self._calibrate(precedent.pair_threshold)
        self.calibration = self._foreseeing(calibration, self._plain, rehearsal.plain.seen)

    def by_score_alone(self) -> Calibration:
        """As a gallery of version 1 has it."""
        seen = self.rehearsal.plain.seen
        firsts, _ = Rule().judge(seen.as_themselves)
        is_named = (firsts == 0) & (seen.scores[:, 0] >= (self.calibration.threshold or -1))
        named = float(is_named.mean()) if len(seen) else None
        plain = replace(self.calibration, version=SCORE_ALONE, plain=None, outlook=None)
        return replace(plain, named_right=named)

    def with_details(self, matcher: Matcher) -> DetailsTrial:
        """It has no `detailed` decision if nobody could play a stranger."""
        parts = self.rehearsal.with_details(matcher)
        plain, detailed = self._plain, self._fit(parts, with_details=True)
        if plain is None or detailed is None:
            return DetailsTrial(self.calibration)
        calibration = replace(self.calibration, detailed=detailed.decision)
        calibration = self._foreseeing(calibration, detailed, parts.seen)
        if not (self.can_measure and len(parts.known)):
            return DetailsTrial(calibration)
        rates = [min(0.5, factor * self._rate) for factor in _GAIN_RATES]
        before, after = (  # (rates, photos)
            np.array([each.are_named(parts.known, rate) for rate in rates])
            for each in (plain, detailed)
        )
        sums = (sums_by_identity(parts.known.identities, each.mean(0)) for each in (after, before))
        strangers = parts.strangers
        return DetailsTrial(
            calibration,
            before=float(before[0].mean()),
            after=float(after[0].mean()),
            is_clear=is_clearly_better(*sums),
            unevenness=spread_between(strangers.as_strangers.evidence.max(1), strangers.identities),
        )

    @property
    def _size_factor(self) -> float:
        """How many times the model's held-out identities are enrolled."""
        held_out = self._held_out
        return self._stage.labels / max(1, held_out.enrolled_labels - 1) if held_out else 1

    def _fit(self, parts: Parts, with_details: bool) -> Fitted | None:
        basis, held_out = self.rehearsal.basis, self._held_out
        inherited = held_out and (held_out.detailed if with_details else held_out.plain)
        if basis == "model" and inherited:
            return taken_over(inherited.among_more(self._size_factor).not_below(parts.strangers))
        is_flattered = basis == "strangers" and not (parts.are_given or self.rehearsal.are_new)
        if is_flattered or not len(parts.strangers):
            return None
        with_rivals = has_rivals(self._stage.labels) and basis != "guess"  # they undo its caution
        wanted: Rule | Terms = Rule(USUAL_DETAILS * with_details)
        if can_fit(parts.known):
            wanted = Terms(with_details, with_rivals)
        elif inherited and with_rivals:
            wanted = inherited.rule
        fitted = fit_decision(parts.known, parts.cast, wanted)
        return replace(fitted, decision=fitted.decision.not_below(parts.strangers))

    def _calibrate(self, threshold: float | None) -> Calibration:
        """The model's `threshold` for one pair of images serves if there is nothing better."""
        tried, held_out = self.rehearsal.plain.strangers, self._held_out
        scores = table_of_scores(tried) if len(tried) else None
        photos, identities = len(tried), len(np.unique(tried.identities))
        if self.rehearsal.basis == "model" and held_out and held_out.scores:
            scores = among_more(held_out.scores, self._size_factor)
            photos, identities = held_out.photos, held_out.identities
        if scores:
            threshold = min(SAME_PHOTO, float(np.tanh(merit_reached_by(scores, self._rate))))
        return Calibration(
            version=DECISION,
            false_accept_rate=self._rate,
            threshold=threshold,
            scores=scores,
            plain=self._plain.decision if self._plain else None,
            basis=self.rehearsal.basis,
            photos=photos,
            identities=identities,
            enrolled_labels=self._stage.labels,
        )

    def _foreseeing(
        self, calibration: Calibration, fitted: Fitted | None, seen: Trials
    ) -> Calibration:
        rehearsal = self.rehearsal
        outlook = look_ahead(fitted, seen, self._rate, not rehearsal.are_new) if fitted else None
        has_groups = 2 * np.count_nonzero(self._stage.groups(seen.ids)) > len(seen)
        return replace(
            calibration,
            named_right=outlook.named if outlook else None,
            is_hopeful=not (has_groups and rehearsal.are_new),
            outlook=outlook,
            yardstick=rehearsal.yardstick,
            suspects=[list(pair) for pair in rehearsal.suspects.items()],
        )
