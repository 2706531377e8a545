"""The changes that `--trials` tries, the likeliest gains first."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Settings = Mapping[str, Any]

_STRONG_BACKBONE = "facebook/dinov2-small"
_LARGEST_SIDE = 448


class Move(NamedTuple):
    """One change to the best settings so far.

    Attributes:
        propose: from those settings, resolved, to new values; or to none if it does not apply.
        fixed_by: it is left out if the user gave any of these settings.
        cost: about how many times as long a step then takes.
    """

    title: str
    propose: Callable[[Settings], dict[str, Any]]
    fixed_by: tuple[str, ...]
    cost: float = 1.0


def _stronger_backbone(now: Settings) -> dict[str, Any]:
    if now["weights"] != "pretrained" or now["backbone"] == _STRONG_BACKBONE:
        return {}
    return {"backbone": _STRONG_BACKBONE, "size": _scaled(now["size"], 1, multiple=14)}


def _other_preset(now: Settings) -> dict[str, Any]:
    """Markings differ between an animal's two sides, so a mirror image can be another identity."""
    return {"augment": "photos" if now["augment"] == "drawings" else "drawings"}


def _larger_images(now: Settings) -> dict[str, Any]:
    size = _scaled(now["size"], 1.4, multiple=14 if now["size"][0] % 14 == 0 else 16)
    return {"size": size} if max(size) <= _LARGEST_SIDE else {}


def _milder_crops(now: Settings) -> dict[str, Any]:
    return {"min_area": 0.7} if now["augment"] == "photos" else {}


def _part_of_the_backbone(now: Settings) -> dict[str, Any]:
    return {} if now["weights"] == "none" else {"layer_decay": 0.8}


def _scaled(size: tuple[int, int], factor: float, multiple: int) -> tuple[int, ...]:
    return tuple(max(1, round(side * factor / multiple)) * multiple for side in size)


MOVES = (
    Move("a stronger backbone", _stronger_backbone, ("backbone", "size", "lr", "base_lr"), 5.0),
    Move("other augmentation", _other_preset, ("augment",)),
    Move("larger images", _larger_images, ("size",), 2.0),
    Move("a lower rate", lambda now: {"lr": now["lr"] / 3}, ("lr", "base_lr")),
    Move(
        "more colour changes",
        lambda now: {"jitter": 0.4, "greyscale": 0.3},
        ("jitter", "greyscale"),
    ),
    Move("milder crops", _milder_crops, ("min_area",)),
    Move("a higher rate", lambda now: {"lr": now["lr"] * 2}, ("lr", "base_lr")),
    Move("random erasing", lambda now: {"erase": 0.5}, ("erase",)),
    Move("slower early layers", _part_of_the_backbone, ("layer_decay", "tune")),
)
