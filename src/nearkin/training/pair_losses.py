"""The pair loss of a run: its defaults, and building it."""

from dataclasses import dataclass

from nearkin.errors import require
from nearkin.losses.pairs import CircleLoss, MultiSimilarityLoss, NPairLoss, PairLoss, TripletLoss
from nearkin.settings.request import Request

_MINING = {"triplet": ("hard", "soft"), "circle": ("none",)}  # the first is the default
_OTHER_MINING = ("none", "hard")
_MARGINS = {"triplet": 0.3, "circle": 0.4}
_MINING_MARGIN = 0.1
_SCALES = {"npair": 30.0, "circle": 80.0, "multi-similarity": 50.0, "triplet": 1.0}


@dataclass(frozen=True)
class Pairs:
    pair_loss: str
    pair_weight: float
    pair_margin: float
    pair_scale: float
    pair_mining: str
    pair_input: str


def resolve_pairs(request: Request) -> Pairs | None:
    kind = request.resolve("pair_loss")
    if kind == "none":
        return None
    allowed = _MINING.get(kind, _OTHER_MINING)
    pairs = request.resolve_group(
        Pairs,
        pair_mining=allowed[0],
        pair_margin=_MARGINS.get(kind, _MINING_MARGIN),
        pair_scale=_SCALES[kind],
    )
    require(
        pairs.pair_mining in allowed,
        f"--pair-loss {kind} takes --pair-mining {' or '.join(allowed)}.",
    )
    return pairs


def create_pair_loss(settings: Pairs, seed: int) -> PairLoss:
    margin = settings.pair_margin
    scale = settings.pair_scale
    if settings.pair_loss == "triplet":
        return TripletLoss(margin=margin or None, mining=settings.pair_mining)
    if settings.pair_loss == "circle":
        return CircleLoss(scale=scale, margin=margin)
    mining_margin = None if settings.pair_mining == "none" else margin
    if settings.pair_loss == "npair":
        return NPairLoss(scale=scale, mining_margin=mining_margin, seed=seed)
    return MultiSimilarityLoss(beta=scale, mining_margin=mining_margin)
