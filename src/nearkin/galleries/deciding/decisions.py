"""A rule, with the merits that strangers reach by it; and fitting both to trials."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from nearkin.galleries.backend import Integers, Mask, Vectors
from nearkin.galleries.deciding.rules import CROWD, Cues, Reals, Rule
from nearkin.galleries.deciding.tails import (
    Table,
    among_more,
    at_least,
    merit_reached_by,
    share_reaching,
    table_of,
)
from nearkin.galleries.deciding.trials import LARGEST_SIGHTING, Trials, variety_of
from nearkin.galleries.deciding.weights import Terms, fit_rule

FEWEST_TO_FIT = 5  # identities

_FOLDS = 5
_FEWEST_PHOTOS = 20
_VARIED_QUANTILE = 0.25
_SIGHTED_SHARE = 0.6  # of the strangers, who must have a sighting of some size for it to count


@dataclass(frozen=True)
class Decision:
    """Attributes:
    tables: the merits that strangers reach, with sightings of one photo, of two, and so on.
    variety: that of a sighting whose photos each count in full.
    """

    rule: Rule
    tables: list[Table]
    variety: float = 0.0

    def share_of_strangers(self, merit: float, photos: Vectors) -> float:
        """Those whose sightings reach that merit. Near-copies count as fewer photos."""
        varied = min(1.0, variety_of(photos) / self.variety) if self.variety else 0
        count = min(1 + int((len(photos) - 1) * varied), len(self.tables))
        return share_reaching(self.tables[count - 1], merit)

    def among_more(self, factor: float) -> "Decision":
        return replace(self, tables=[among_more(table, factor) for table in self.tables])

    def not_below(self, strangers: Trials) -> "Decision":
        """Trials that flatter it can still show that its tables are too low."""
        tables = list(self.tables)
        for place, table in enumerate(tables):
            if len(tried := strangers.together(place + 1)):
                tables[place] = at_least(table, self.rule.judge(tried.as_strangers)[1])
        return replace(self, tables=tables)


@dataclass(frozen=True)
class Fitted:
    """A decision, and how it does on photos of identities that did not fit it.

    Attributes:
        merits: of some trials as themselves; −inf where another identity comes first.
    """

    decision: Decision
    merits: Callable[[Trials], Reals]

    def are_named(self, known: Trials, rate: float, photos: int = 1) -> Mask:
        bar = merit_reached_by(self.decision.tables[photos - 1], rate)
        return np.asarray(self.merits(known) >= bar)


def has_rivals(labels: int) -> bool:
    """A small gallery has too few, and hiding one of them changes the rest too much."""
    return labels >= 2 * CROWD


def can_fit(known: Trials) -> bool:
    return len(known) >= _FEWEST_PHOTOS and len(np.unique(known.identities)) >= FEWEST_TO_FIT


def fit_decision(known: Trials, strangers: Trials, wanted: Rule | Terms) -> Fitted:
    """With a given rule, or else one that is fitted.

    The tables come from folds of identities, each judged by a rule that the others fitted.
    """
    everyone = np.unique(np.concatenate([known.identities, strangers.identities]))

    def folds_of(identities: Integers) -> Integers:
        return np.searchsorted(everyone, identities) % _FOLDS

    def best_rule(without: int) -> Rule:
        if isinstance(wanted, Rule):
            return wanted
        own = known.take(folds_of(known.identities) != without)
        others = strangers.take(folds_of(strangers.identities) != without)
        return fit_rule(own.as_themselves, (others or strangers).as_strangers, wanted)

    rule, *by_fold = map(best_rule, range(-1, _FOLDS))
    center, spread = _center_and_spread(rule, strangers)
    scales = [_center_and_spread(each, strangers) for each in by_fold]

    def across_folds(trials: Trials, judge: Callable[[Rule], Reals]) -> Reals:
        """In the units of the final rule."""
        standard = [(judge(each) - c) / s for each, (c, s) in zip(by_fold, scales, strict=True)]
        merits: Reals = center + spread * np.choose(folds_of(trials.identities), standard)
        return merits

    def table_for(trials: Trials) -> Table:
        merits = across_folds(trials, lambda each: each.judge(trials.as_strangers)[1])
        claims = rule.best_claim(trials.as_strangers)
        return table_of(merits, claims, trials.identities, rule.ceiling is not None)

    def merits(trials: Trials) -> Reals:
        return across_folds(trials, lambda each: _merits_if_right(each, trials.as_themselves))

    sizes = _sightings_by_size(strangers)
    variety = float(np.quantile(sizes[-1].variety, _VARIED_QUANTILE)) if sizes[1:] else 0.0
    return Fitted(Decision(rule, list(map(table_for, sizes)), variety), merits)


def taken_over(decision: Decision) -> Fitted:
    return Fitted(decision, lambda trials: _merits_if_right(decision.rule, trials.as_themselves))


def _merits_if_right(rule: Rule, cues: Cues) -> Reals:
    firsts, merits = rule.judge(cues)
    return np.where(firsts == 0, merits, -np.inf)


def _center_and_spread(rule: Rule, strangers: Trials) -> tuple[float, float]:
    merits = rule.judge(strangers.as_strangers)[1]
    return float(merits.mean()), float(merits.std()) + 1e-6


def _sightings_by_size(strangers: Trials) -> list[Trials]:
    needed = max(FEWEST_TO_FIT, _SIGHTED_SHARE * len(np.unique(strangers.identities)))
    larger = map(strangers.together, range(2, LARGEST_SIGHTING + 1))
    return [strangers, *(each for each in larger if len(np.unique(each.identities)) >= needed)]
