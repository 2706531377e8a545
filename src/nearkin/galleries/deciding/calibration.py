"""A gallery's threshold, what it rests on, and how to say that."""

from dataclasses import dataclass
from typing import Literal

DEFAULT_RATE = 0.01

Basis = Literal["identities", "strangers", "guess", "none"]

_FEWEST_IDENTITIES = 10
_FEWEST_ACCEPTED = 3  # photos above the threshold, for it to be measured and not extrapolated
_ASK = "`nearkin gallery calibrate --strangers DATA`"


@dataclass(frozen=True)
class Calibration:
    """Attributes:
    false_accept_rate: the share of strangers' photos that may get a name.
    basis: who played the stranger: the enrolled "identities" in turn, or given "strangers". A
        "guess" promises no rate, and with "none" there is no threshold.
    photos, identities: how many played the stranger.
    named_right: the share of enrolled photos that get their own label, when their group is hidden.
    is_hopeful: whether that share is of photos without groups, or that the model trained on.
    enrolled_labels: how many the gallery had.
    """

    false_accept_rate: float = DEFAULT_RATE
    threshold: float | None = None
    basis: Basis = "none"
    photos: int = 0
    identities: int = 0
    named_right: float | None = None
    is_hopeful: bool = False
    enrolled_labels: int = 0

    @property
    def photos_needed(self) -> int:
        return round(_FEWEST_ACCEPTED / self.false_accept_rate)

    def doubt(self) -> str | None:
        """Why the rate cannot be promised, if so."""
        rate = percent(self.false_accept_rate)
        if self.basis == "none":
            return (
                "There is no threshold yet, so every photo gets a name. Enrol more identities, or "
                f"run {_ASK}."
            )
        if self.basis == "guess":
            return (
                f"The threshold is a guess, and {rate} is not promised: too few enrolled "
                f"identities are new to the model. Run {_ASK} with photos of others."
            )
        if self.identities < _FEWEST_IDENTITIES or self.photos < self.photos_needed:
            return (
                f"The data cannot support a rate of {rate}. That takes {self.photos_needed:,} "
                f"photos of {_FEWEST_IDENTITIES} identities that the model never trained on, and "
                f"there are {self.photos:,} of {self.identities:,}. Enrol more, or run {_ASK}."
            )
        return None

    def describe(self) -> str:
        if self.threshold is None:
            return "No threshold."
        text = f"Threshold {self.threshold:.3f}"
        if self.basis != "guess":
            who = "strangers" if self.basis == "strangers" else "enrolled identities in turn"
            text += (
                f", to accept {percent(self.false_accept_rate)} of strangers' photos (measured on "
                f"{self.identities:,} {who})"
            )
        if self.named_right is None:
            return f"{text}."
        share = f"{'At most' if self.is_hopeful else 'About'} {self.named_right:.0%}"
        return f"{text}. {share} of known identities' new photos will be named."


def percent(rate: float) -> str:
    return f"{100 * rate:g}%"
