"""How scores and details combine into a merit, which says how surely a photo shows an identity."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Reals = NDArray[np.float64]

CROWD = 4  # rivals whose mean says how crowded a photo's neighbourhood is
SAME_PHOTO = 0.9999  # the score that an enrolled photo gets, after rounding

_MOST_IN_RANKING = 0.3


class Cues(NamedTuple):
    """What is known of some identities, for some photos. Both are (…, identities)."""

    scores: NDArray[np.floating]
    evidence: NDArray[np.floating]

    def mean(self) -> "Cues":
        """Of the photos of one sighting."""
        return Cues(self.scores.mean(0), self.evidence.mean(0))


@dataclass(frozen=True)
class Rule:
    """The weights of an identity's details, of its best rival, and of its nearest few rivals.

    A photo that lies near many identities is thus held to a higher bar than one near a single one.

    Attributes:
        ceiling: of what a score adds to the merit. A model maps things unlike any that it trained
            on close together, so beyond a usual score only details tell them apart.
    """

    details: float = 0.0
    runner_up: float = 0.0
    crowd: float = 0.0
    ceiling: float | None = None

    def support(self, cues: Cues) -> Reals:
        """What speaks for each identity."""
        return fisher_z(cues.scores) + self.details * cues.evidence

    def claim(self, cues: Cues) -> Reals:
        """The support that an identity's own merit starts from."""
        return self.capped(cues.scores) + self.details * cues.evidence

    def capped(self, scores: ArrayLike) -> Reals:
        return np.minimum(fisher_z(scores), np.inf if self.ceiling is None else self.ceiling)

    @property
    def ranking_details(self) -> float:
        """Details are better at telling a stranger than at choosing among the known."""
        return min(self.details / 2, _MOST_IN_RANKING)

    def ranking(self, cues: Cues) -> Reals:
        return fisher_z(cues.scores) + self.ranking_details * cues.evidence

    def merit(self, claim: Reals, rivals: Reals) -> Reals:
        """From one identity's claim (…), and the support of the others (…, identities)."""
        runner_up, crowd = rivalry(rivals)
        return claim - self.runner_up * runner_up - self.crowd * crowd

    def best_claim(self, cues: Cues) -> Reals:
        best: Reals = self.claim(cues).max(-1)
        return best

    def contest(self, cues: Cues) -> tuple[NDArray[np.intp], Cues, Reals]:
        """The place of the identity that comes first, its own cues, and the others' support."""
        firsts = self.ranking(cues).argmax(-1)
        is_first = np.arange(cues.scores.shape[-1]) == firsts[..., None]
        own = Cues(*(each[is_first].reshape(firsts.shape) for each in cues))
        return firsts, own, np.where(is_first, 0, self.support(cues))

    def judge(self, cues: Cues) -> tuple[NDArray[np.intp], Reals]:
        """The place of the identity that comes first, and its merit."""
        firsts, own, rivals = self.contest(cues)
        return firsts, self.merit(self.claim(own), rivals)


def rivalry(rivals: Reals) -> tuple[Reals, Reals]:
    """The best rival's support, and the mean of the best few. One below 0 is no rival."""
    nobody = np.zeros((*rivals.shape[:-1], CROWD))
    best = np.sort(np.concatenate([rivals, nobody], axis=-1))[..., -CROWD:]
    return best[..., -1], best.mean(-1)


def fisher_z(scores: ArrayLike) -> Reals:
    """It stretches cosines near 1, where a small step means much."""
    stretched: Reals = np.arctanh(np.clip(np.asarray(scores, float), -SAME_PHOTO, SAME_PHOTO))
    return stretched
