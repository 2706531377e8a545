"""How many known photos a decision will name, and what would raise that most."""

from dataclasses import dataclass

import numpy as np

from nearkin.galleries.deciding.decisions import Fitted
from nearkin.galleries.deciding.trials import Trials
from nearkin.metrics.intervals import share_interval, sums_by_identity
from nearkin.wording import percent

_LENIENCE = 5  # times the rate
_HIGHEST_RATE = 0.1
_LEAST_GAIN = 0.05
_FEWEST_SIGHTINGS = 10


@dataclass(frozen=True)
class Outlook:
    """Shares of enrolled photos, each tried without the others of its occasion.

    Attributes:
        first: those whose identity comes first, named or not.
        together: those named from sightings of `together_photos`.
        lenient: those named at `lenient_rate`.
        is_of_trained: whether the model may have trained on them.
    """

    named: float
    named_interval: list[float]
    first: float
    together: float | None
    together_photos: int
    lenient: float
    lenient_rate: float
    is_of_trained: bool

    def advice(self, is_hopeful: bool) -> str:
        """The step that gains most. Figures that flatter are not quoted."""
        sighting = f"give {self.together_photos} photos of a sighting to `identify --together`"
        lenience = (
            f"let {percent(self.lenient_rate)} of strangers in, with `gallery calibrate "
            f"--false-accept-rate {self.lenient_rate:g}`"
        )
        share, way = max((self.together or 0, sighting), (self.lenient, lenience))
        if 1 - self.first > max(share - self.named, _LEAST_GAIN):
            return (
                f"To name more, train a better model: another identity comes first for "
                f"{1 - self.first:.0%} of the enrolled photos."
            )
        if share - self.named < _LEAST_GAIN:
            return ""
        return f"To name more, {way}" + ("." if is_hopeful else f": about {share:.0%}.")


def look_ahead(fitted: Fitted, known: Trials, rate: float, is_of_trained: bool) -> Outlook | None:
    """None if no photo has an image of its identity from another occasion."""
    if not len(known):
        return None
    are_named = fitted.are_named(known, rate)
    photos = len(fitted.decision.tables)
    sightings = known.together(photos)
    has_sightings = photos > 1 and len(sightings) >= _FEWEST_SIGHTINGS
    lenient_rate = max(rate, min(_LENIENCE * rate, _HIGHEST_RATE))
    return Outlook(
        named=float(are_named.mean()),
        named_interval=share_interval(sums_by_identity(known.identities, are_named.astype(float))),
        first=float(np.isfinite(fitted.merits(known)).mean()),
        together=float(fitted.are_named(sightings, rate, photos).mean()) if has_sightings else None,
        together_photos=photos,
        lenient=float(fitted.are_named(known, lenient_rate).mean()),
        lenient_rate=lenient_rate,
        is_of_trained=is_of_trained,
    )
