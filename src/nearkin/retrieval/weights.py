"""How much details count beside the cosine."""

import math
import numbers
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from nearkin.errors import require
from nearkin.matching.index import DetailIndex
from nearkin.progress import log

DEFAULT_WEIGHT = 0.15  # for a gallery on which none can be fitted

Basis = Literal["given", "gallery", "trained gallery", "other queries", "default"]

_REASONS: dict[Basis, str] = {
    "given": "as given",
    "gallery": "fitted on gallery images that search the rest",
    "trained gallery": "fitted on the gallery, allowing for the model having trained on it",
    "other queries": "fitted for each half of the identities on the other half",
    "default": "the default: too few labelled images have a match from another occasion to fit it",
}


class Weight(NamedTuple):
    """The cosine that one unit of evidence is worth, and where that figure came from."""

    value: float
    basis: Basis

    @staticmethod
    def given(value: float) -> "Weight":
        return Weight(float(value), "given")

    def announce(self) -> None:
        log.info(f"Details have a weight of {self.value:.3g}, {_REASONS[self.basis]}.")
        if self.value == 0 and self.basis != "given":
            log.info(
                "They did not clearly help, so the cosine alone ranks. To use them anyway, add "
                f"--details-weight {DEFAULT_WEIGHT}."
            )

    def as_json(self) -> dict[str, float | str]:
        return {"weight": self.value, "basis": self.basis}

    @staticmethod
    def from_json(values: Any) -> "Weight | None":
        """None if they are not what `as_json` gives."""
        if not isinstance(values, dict) or str(values.get("basis")) not in _REASONS:
            return None
        value = values.get("weight")
        return Weight(values["weight"], values["basis"]) if _is_weight(value) else None


@dataclass(frozen=True)
class GalleryDetails:
    index: DetailIndex
    weight: Weight


def check_weight(match_details: bool, weight: object) -> None:
    """The two arguments of a command."""
    if weight is None:
        return
    require(match_details, "--details-weight needs --match-details. Add that, or leave it out.")
    require(_is_weight(weight), f"--details-weight must be a number from 0; got {weight!r}.")


def _is_weight(value: object) -> bool:
    return isinstance(value, numbers.Real) and 0 <= float(value) < math.inf
