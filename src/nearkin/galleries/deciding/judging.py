"""The decision itself: which identity comes first for a sighting, and whether that is sure."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.galleries.backend import Integers, Vectors
from nearkin.galleries.deciding.calibration import DEFAULT_RATE, Calibration
from nearkin.galleries.deciding.decisions import Decision
from nearkin.galleries.deciding.matchers import Hidden, Matcher, Matches
from nearkin.galleries.deciding.pools import NO_IDS, are_among
from nearkin.galleries.deciding.rules import CROWD, SAME_PHOTO, Cues
from nearkin.galleries.deciding.scoring import SPARE_IDENTITIES, score_identities, shortlist
from nearkin.galleries.deciding.stages import Stage
from nearkin.matching.features import Features

# Of the rate, which answers that skip the details may use up. Only details can stop a twin.
_SETTLED_SHARE = 0.01


class Sighting(NamedTuple):
    """Photos that share an answer: their places among all that were asked, and their vectors.

    An evaluation keeps the images of a photo's own occasion `hidden` from it.
    """

    places: Sequence[int]
    vectors: Vectors
    hidden: Integers = NO_IDS


class Candidates(NamedTuple):
    """For one sighting. `nearest` are the ids of the images, and `matches` each photo's."""

    identities: Integers
    cues: Cues
    nearest: Integers
    matches: Sequence[Matches]

    def in_order(self, keys: NDArray[np.floating]) -> "Candidates":
        order = np.argsort(-keys, kind="stable")
        cues = Cues(*(each[order] for each in self.cues))
        return Candidates(self.identities[order], cues, self.nearest[order], self.matches)


class Verdict(NamedTuple):
    """The best candidate is first. `confidence` is the share of strangers with weaker evidence."""

    candidates: Candidates
    confidence: float | None
    is_named: bool


class Details(NamedTuple):
    """How to match them.

    Attributes:
        of_photos: from the photos' places.
        matcher: makes it, which can take long and is not always needed.
        weight: the cosine that a unit of evidence is worth in ordering, where it does not count.
        is_forced: whether to match them also where the scores settle the answer.
    """

    of_photos: Callable[[Sequence[int]], Iterator[Features]]
    matcher: Callable[[], Matcher]
    weight: Callable[[], float]
    is_forced: bool = False


@dataclass(frozen=True)
class Judge:
    """Attributes:
    stage: the whole gallery. Rivals come from all of it, so the rate holds under any filter.
    filtered: the part that the candidates come from.
    threshold: a score that decides alone.
    """

    stage: Stage
    calibration: Calibration
    k: int = 1
    filtered: Stage | None = None
    threshold: float | None = None
    details: Details | None = None

    def verdicts(self, sightings: Sequence[Sighting]) -> list[Verdict]:
        verdicts = self._judge(sightings, [()] * len(sightings))
        doubtful = [place for place, each in enumerate(verdicts) if self._needs_details(each)]
        if doubtful and self.details:
            asked = [sightings[place] for place in doubtful]
            again = self._judge(asked, _match(asked, self.details))
            for place, verdict in zip(doubtful, again, strict=True):
                verdicts[place] = verdict
        return verdicts

    def _needs_details(self, verdict: Verdict) -> bool:
        if self.details is None or not len(verdict.candidates.identities):
            return False
        if self.details.is_forced:
            return True
        is_judged = self.calibration.detailed and self.threshold is None
        return bool(is_judged and not self._is_settled(verdict))

    def _is_settled(self, by_scores: Verdict) -> bool:
        """So too if the best identity came as vectors, since details cannot speak for it."""
        candidates = by_scores.candidates
        rate = _SETTLED_SHARE * min(self.calibration.false_accept_rate, DEFAULT_RATE)
        return bool(
            (by_scores.confidence or 0) >= 1 - rate
            or candidates.cues.scores[0] >= SAME_PHOTO
            or not self.stage.have_pictures(candidates.nearest[:1])[0]
        )

    def _judge(
        self, sightings: Sequence[Sighting], matches: Sequence[Sequence[Matches]]
    ) -> list[Verdict]:
        fields = list(_candidates(self.stage, sightings, matches, max(self.k, 1 + CROWD)))
        owns = fields
        if self.filtered:
            allowed = self.filtered.enrolled() if any(matches) else NO_IDS
            kept = [[m.within(are_among(m.ids, allowed)) for m in each] for each in matches]
            owns = list(_candidates(self.filtered, sightings, kept, self.k))
        return list(map(self._verdict, sightings, owns, fields))

    def _verdict(self, sighting: Sighting, candidates: Candidates, field: Candidates) -> Verdict:
        if not len(candidates.identities):
            return Verdict(candidates, None, False)
        scores, evidence = candidates.cues
        by_scores = self._weigh(
            sighting, candidates.in_order(scores), field, self.calibration.plain
        )
        if not candidates.matches or not self.details:
            return by_scores
        detailed = self.calibration.detailed
        if detailed is None:
            ordered = candidates.in_order(scores + self.details.weight() * evidence)
            return self._weigh(sighting, ordered, field, self.calibration.plain)
        if self._is_settled(by_scores):
            return by_scores
        ordered = candidates.in_order(detailed.rule.ranking(candidates.cues))
        return self._weigh(sighting, ordered, field, detailed)

    def _weigh(
        self, sighting: Sighting, ordered: Candidates, field: Candidates, decision: Decision | None
    ) -> Verdict:
        score, least = ordered.cues.scores[0], 1 - self.calibration.false_accept_rate
        threshold = self.calibration.threshold if self.threshold is None else self.threshold
        passes = bool(threshold is None or score >= threshold)
        if decision is None:
            return Verdict(ordered, None, passes)
        rule = decision.rule
        rivals = rule.support(field.cues)[field.identities != ordered.identities[0]]
        merit = float(rule.merit(rule.claim(ordered.cues)[0], rivals))
        confidence = 1 - decision.share_of_strangers(merit, sighting.vectors)
        if score >= SAME_PHOTO:
            confidence = max(confidence, least)
        return Verdict(
            ordered, confidence, confidence >= least if self.threshold is None else passes
        )


def _match(sightings: Sequence[Sighting], details: Details) -> list[list[Matches]]:
    matcher = details.matcher()
    features = details.of_photos([place for each in sightings for place in each.places])
    return [
        [
            matcher(photo, vector, [Hidden(each.hidden)])[0]
            for vector, photo in zip(each.vectors, islice(features, len(each.places)), strict=True)
        ]
        for each in sightings
    ]


def _candidates(
    stage: Stage, sightings: Sequence[Sighting], matches: Sequence[Sequence[Matches]], count: int
) -> Iterator[Candidates]:
    """The identities that are nearest to any of a sighting's photos, or share details with one."""
    count += SPARE_IDENTITIES
    also = [np.concatenate([NO_IDS, *(m.ids[m.nominees()] for m in each)]) for each in matches]
    scans = stage.scans([each.vectors for each in sightings], also, count)
    for sighting, scan, own in zip(sightings, scans, matches, strict=True):
        if len(sighting.hidden):
            scan.cosines[:, np.isin(scan.pool.ids, sighting.hidden)] = -np.inf
        nominees = (each.identities[each.nominees()] for each in own)
        scored = score_identities(scan, np.concatenate([shortlist(scan, count), *nominees]))
        evidence = np.array([each.evidence_for(scored.identities) for each in own or [Matches()]])
        nearest = np.take_along_axis(scored.nearest, scored.cosines.argmax(0)[None], 0)[0]
        yield Candidates(scored.identities, Cues(scored.scores, evidence).mean(), nearest, own)
