"""What a gallery says of itself and of its images."""

from dataclasses import dataclass
from typing import Any

from nearkin.galleries.backend import Integers, View
from nearkin.galleries.deciding.decider import calibration_of


@dataclass(frozen=True)
class GalleryInfo:
    """`model` is the name of its file in the gallery's folder. `detector` is whether it has one."""

    images: int
    labels: int
    space_id: str
    dim: int
    model: str
    detector: bool
    threshold: float | None
    false_accept_rate: float
    threshold_basis: str
    named_right: float | None
    named_right_interval: list[float] | None
    details: str
    details_count: bool
    description: str
    warning: str | None


def info_of(view: View) -> GalleryInfo:
    state, calibration = view.state, calibration_of(view)
    outlook = calibration.outlook
    return GalleryInfo(
        images=state.images,
        labels=state.labels,
        space_id=state.model.space_id,
        dim=state.model.dim,
        model=state.model.name,
        detector=bool(state.detector),
        threshold=calibration.threshold,
        false_accept_rate=calibration.false_accept_rate,
        threshold_basis=calibration.basis,
        named_right=calibration.named_right,
        named_right_interval=outlook.named_interval if outlook else None,
        details=calibration.details,
        details_count=calibration.detailed is not None,
        description=calibration.describe(),
        warning=calibration.doubt(),
    )


def items_of(view: View, ids: Integers) -> list[dict[str, Any]]:
    return [
        {"id": number, **entry.record._asdict(), "columns": entry.other_cells}
        for number, entry in zip(ids.tolist(), view.entries(ids), strict=True)
    ]
