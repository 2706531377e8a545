"""What a gallery decides by, what that rests on, and how to say so."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from nearkin.errors import require
from nearkin.galleries.deciding.decisions import Decision
from nearkin.galleries.deciding.outlook import Outlook
from nearkin.galleries.deciding.suspects import Yardstick
from nearkin.galleries.deciding.tails import Table
from nearkin.models.metadata import ModelMetadata
from nearkin.records import from_dict
from nearkin.wording import percent, span

DEFAULT_RATE = 0.01
ENOUGH_STRANGERS = 10  # identities
SCORE_ALONE, DECISION = 1, 2  # the versions of a calibration

Basis = Literal["identities", "strangers", "model", "guess", "none"]
DetailsChoice = Literal["auto", "on", "off"]

_FEWEST_ACCEPTED = 3  # photos above the bar, for it to be measured and not extrapolated
_ASK = "`nearkin gallery calibrate --strangers DATA`"
_STRANGERS: dict[Basis, str] = {
    "identities": "enrolled identities in turn",
    "strangers": "strangers",
    "model": "identities that the model's training held out",
}


@dataclass(frozen=True)
class Calibration:
    """A gallery stores one, and a model stores that of its held-out classes.

    Attributes:
        version: a gallery of version 1 names by the score alone, until it is told to calibrate.
        false_accept_rate: the share of strangers' photos that may get a name.
        threshold, scores: the cosine that keeps that rate alone, and the table that it is from.
        plain, detailed: the decisions without details, and with them if they count.
        basis: who played the stranger: the enrolled "identities" in turn, given "strangers", or
            those of the "model". A "guess" promises no rate, and with "none" there is no bar.
        photos, identities: how many played the stranger.
        named_right: the share of enrolled photos that get their own label, their group hidden.
        is_hopeful: whether that share is of photos without groups, or that the model trained on.
        details_measured_on: how many images the gallery had when details last proved no help.
        details_measured_with: how many of its photos could then be tried as known ones.
        suspects: pairs of an id that was left out, and that of the image which it is like.
    """

    version: int = SCORE_ALONE
    false_accept_rate: float = DEFAULT_RATE
    threshold: float | None = None
    scores: Table | None = None
    plain: Decision | None = None
    detailed: Decision | None = None
    basis: Basis = "none"
    photos: int = 0
    identities: int = 0
    enrolled_labels: int = 0
    named_right: float | None = None
    is_hopeful: bool = False
    outlook: Outlook | None = None
    details: DetailsChoice = "auto"
    details_reason: str = ""
    details_measured_on: int = 0
    details_measured_with: int = 0
    yardstick: Yardstick | None = None
    suspects: list[list[int]] = field(default_factory=list)

    def doubt(self) -> str | None:
        """Why the rate cannot be promised, if so."""
        rate = percent(self.false_accept_rate)
        needed = round(_FEWEST_ACCEPTED / self.false_accept_rate)
        if self.basis == "none":
            return (
                "There is no threshold yet, so every photo gets a name. Enrol more identities, or "
                f"run {_ASK}."
            )
        if self.basis == "guess":
            return (
                f"The threshold is a cautious guess, and {rate} is not promised: too few enrolled "
                "identities are known to be new to the model, and it holds no figures of held-out "
                f"ones. Run {_ASK} with photos of others."
            )
        if self.identities < ENOUGH_STRANGERS or self.photos < needed:
            return (
                f"The data cannot support a rate of {rate}. That takes {needed:,} photos of "
                f"{ENOUGH_STRANGERS} identities that the model never trained on, and there are "
                f"{self.photos:,} of {self.identities:,}. Enrol more, or run {_ASK}."
            )
        return None

    def describe(self) -> str:
        if self.threshold is None:
            return "No threshold."
        lines = [self._describe_share(), self._describe_rate()]
        if self.version == SCORE_ALONE:
            lines.append("It names by the score alone. `nearkin gallery calibrate` will name more.")
        if self.details_reason:
            lines.append(
                f"Details {'count' if self.detailed else 'do not count'}: {self.details_reason}."
            )
        if self.outlook:
            lines.append(self.outlook.advice(self.is_hopeful))
        return "\n".join(filter(None, lines))

    def _describe_rate(self) -> str:
        alone = f"By its score alone, a photo would need {self.threshold:.3f}."
        if self.basis == "guess":
            return alone
        return (
            f"At most about {percent(self.false_accept_rate)} of strangers' photos will get a name "
            f"(measured on {self.identities:,} {_STRANGERS[self.basis]}). {alone}"
        )

    def _describe_share(self) -> str:
        if self.named_right is not None and not self.is_hopeful:
            interval = f" ({span(self.outlook.named_interval)})" if self.outlook else ""
            share = f"About {self.named_right:.0%}{interval}"
            return f"{share} of known identities' new photos will be named."
        opening = "How many known photos will be named cannot be told yet"
        if self.outlook and self.outlook.is_of_trained:
            return (
                f"{opening}: the model may have trained on those that are enrolled. `nearkin eval "
                "--gallery` measures it on new ones."
            )
        return f"{opening}: add a `group` column, or photos from another day."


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
        return Precedent(calibration, (metadata.calibration or {}).get("threshold"))


def check_rate(rate: object) -> None:
    is_rate = isinstance(rate, float) and 0 < rate < 1
    require(is_rate, f"--false-accept-rate must be between 0 and 1, such as 0.01; got {rate!r}.")
