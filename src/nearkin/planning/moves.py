"""The changes that `--trials` tries, the likeliest gains first."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from nearkin.settings.request import Values
from nearkin.settings.train import ACCURATE_BACKBONE

_LARGEST_SIDE = 448


class Move(NamedTuple):
    """One change to the best settings so far.

    Attributes:
        propose: from those settings, resolved, to new values; or to none if it does not apply.
        fixed_by: it is left out if the user gave any of these settings.
        cost: about how many times as long a step then takes.
    """

    title: str
    propose: Callable[[Values], Values]
    fixed_by: tuple[str, ...]
    cost: float = 1.0


def _stronger_backbone(now: Values) -> Values:
    """At about the same size, as the backbone's own could cost far more."""
    if now["weights"] != "pretrained" or now["backbone"] == ACCURATE_BACKBONE:
        return {}
    return {"backbone": ACCURATE_BACKBONE, "size": _scaled(now["size"], 1, multiple=14)}


def _other_preset(now: Values) -> Values:
    """Crops and flips suit kinds of things, and can hide what tells individuals apart."""
    return {"augment": "photos" if now["augment"] == "markings" else "markings"}


def _solved_neck(now: Values) -> Values:
    return {"solve_neck": True} if "solve_neck" in now else {}  # a neck alone is solved already


def _larger_images(now: Values) -> Values:
    size = _scaled(now["size"], 1.4, multiple=14 if now["size"][0] % 14 == 0 else 16)
    return {"size": size} if max(size) <= _LARGEST_SIDE else {}


def _milder_crops(now: Values) -> Values:
    return {"min_area": 0.7} if now["augment"] == "photos" else {}


def _last_blocks(now: Values) -> Values:
    return {} if now["weights"] == "none" else {"tune": "last-4"}


def _rate_times(factor: float, now: Values) -> Values:
    return {"lr": now["lr"] * factor} if "lr" in now else {}  # a neck alone has no rate


def _scaled(size: tuple[int, int], factor: float, multiple: int) -> tuple[int, ...]:
    return tuple(max(1, round(side * factor / multiple)) * multiple for side in size)


MOVES = (
    Move("a stronger backbone", _stronger_backbone, ("backbone",), cost=5.0),
    Move("other augmentation", _other_preset, ("augment",)),
    Move("a solved neck", _solved_neck, ("solve_neck",)),
    Move("mirrored views", lambda now: {"mirror": True}, ("mirror",)),
    Move("larger images", _larger_images, ("size",), cost=2.0),
    Move("a lower rate", partial(_rate_times, 1 / 3), ("lr", "base_lr")),
    Move("milder crops", _milder_crops, ("min_area",)),
    Move("a higher rate", partial(_rate_times, 2), ("lr", "base_lr")),
    Move("only the last blocks", _last_blocks, ("tune",)),
    Move("random erasing", lambda now: {"erase": 0.5}, ("erase",)),
)
