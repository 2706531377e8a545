"""Saved tensors, under the names that the installed libraries give them."""

from collections.abc import Mapping

from torch import Tensor, nn

from nearkin.models.embedder import Embedder


def with_current_names(
    saved: Mapping[str, Tensor], model: nn.Module, prefix: str = ""
) -> dict[str, Tensor]:
    """For each backbone in `model`. In `saved`, the model's own names follow `prefix`."""
    tensors = dict(saved)
    for place, embedder in model.named_modules(remove_duplicate=False):
        if isinstance(embedder, Embedder):
            start = prefix + f"{place}.backbone.".removeprefix(".")
            own = {n.removeprefix(start): tensors.pop(n) for n in saved if n.startswith(start)}
            names = embedder.adapter.current_names(embedder.backbone, own)
            tensors |= {start + new: own[old] for old, new in names.items()}
    return tensors
