"""How much matched details speak for an image or an identity."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.matching.features import Places
from nearkin.matching.filters import Floats
from nearkin.matching.index import Match

_UNIT_STRENGTH = 0.1  # about what a wrong image near the top of a shortlist gets


class Evidence(NamedTuple):
    """For some gallery rows. For all others it is 0."""

    rows: Places
    amounts: Floats


def evidence_from(strengths: NDArray[np.float64]) -> NDArray[np.float64]:
    """It grows with the logarithm of the strength, which a near-copy multiplies by hundreds."""
    return np.log1p(strengths / _UNIT_STRENGTH)


def evidence_of(matches: Sequence[Match]) -> Evidence:
    rows = np.array([match.row for match in matches], np.intp)
    strengths = np.array([match.strength for match in matches])
    return Evidence(rows, evidence_from(strengths).astype(np.float32))
