"""Which part of the starting model learns."""

from typing import Any

from nearkin.models.embedder import Embedder
from nearkin.models.tuning import add_lora, freeze_all_but_last
from nearkin.progress import log
from nearkin.settings.groups import Tuning
from nearkin.settings.request import Request


def resolve_tuning(request: Request, tune: str, defaults: dict[str, Any]) -> Tuning:
    return Tuning(
        freeze_steps=request.resolve("freeze_steps"),
        freeze_norms=request.resolve("freeze_norms", defaults["freeze_norms"]),
        tune=tune,
        layer_decay=request.resolve("layer_decay"),
        lora_rank=request.resolve("lora_rank") if tune == "lora" else None,
    )


def apply_tuning(embedder: Embedder, tuning: Tuning, is_pretrained: bool) -> None:
    """Freeze what is to stay, before any optimiser is made."""
    if tuning.tune == "all":
        return
    if not is_pretrained:
        log.warning(f"With --weights none, what --tune {tuning.tune} freezes stays random.")
    if tuning.lora_rank is not None:
        add_lora(embedder, tuning.lora_rank)
    elif tuning.tune == "neck":
        embedder.backbone.requires_grad_(False)
    else:
        freeze_all_but_last(embedder, int(tuning.tune.removeprefix("last-")))
