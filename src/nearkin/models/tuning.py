"""Which weights of a backbone learn: all, its last layers, or low-rank updates (LoRA)."""

import copy
from typing import Any

from torch import nn

from nearkin.errors import InputError, needs_extra, require
from nearkin.models.embedder import Embedder


def freeze_all_but_last(embedder: Embedder, count: int) -> None:
    """`count` is in blocks. The input's own layer is not one."""
    layers = embedder.adapter.layers(embedder.backbone)
    require(
        count < len(layers),
        f"{embedder.spec.backbone} has {len(layers) - 1} blocks, so it cannot tune the last "
        f"{count}. Tune fewer, or all.",
    )
    for layer in layers[: len(layers) - count]:
        for name in layer:
            embedder.backbone.get_parameter(name).requires_grad_(False)


def add_lora(embedder: Embedder, rank: int) -> None:
    """Freeze the backbone, and give its dense layers and convolutions updates that start at 0."""
    try:
        import peft
    except ImportError as error:
        raise InputError(needs_extra("LoRA", "lora")) from error
    from nearkin.models.lora_layers import include_updates_in_weights

    targets = _lora_targets(embedder.backbone)
    require(targets, f"{embedder.spec.backbone} has no layer that LoRA can adapt. Tune all of it.")
    config = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=targets)
    peft.inject_adapter_in_model(config, embedder.backbone)
    include_updates_in_weights(embedder.backbone)
    embedder.lora_rank = rank


def merge_lora(embedder: Embedder) -> Embedder:
    """A copy whose plain weights include the updates; or the embedder itself, if it has none."""
    if embedder.lora_rank is None:
        return embedder
    from peft.tuners.lora import LoraLayer

    merged = copy.deepcopy(embedder)
    merged.lora_rank = None
    layers: dict[str, Any] = dict(merged.backbone.named_modules())
    for name, layer in layers.items():
        if isinstance(layer, LoraLayer):
            layer.merge()
            merged.backbone.set_submodule(name, layer.get_base_layer())
    return merged


def hold_frozen_norms(backbone: nn.Module) -> None:
    """In training mode, a batch norm's statistics would move even though its weights cannot."""
    for layer in backbone.modules():
        if isinstance(layer, nn.BatchNorm2d) and layer.affine and not layer.weight.requires_grad:
            layer.eval()


def rate_shares(embedder: Embedder, decay: float) -> dict[nn.Parameter, float]:
    """Each backbone parameter's share of the rate: `decay` times that of the layer after it."""
    if decay == 1:
        return {}
    layers = embedder.adapter.layers(embedder.backbone)
    return {
        embedder.backbone.get_parameter(name): decay**depth
        for depth, layer in enumerate(reversed(layers))
        for name in layer
    }


def _lora_targets(backbone: nn.Module) -> list[str]:
    """Subclasses may pad or standardise, which peft would miss. The images' own layer stays."""
    return [
        name
        for name, layer in backbone.named_modules()
        if type(layer) is nn.Linear
        or (type(layer) is nn.Conv2d and layer.groups == 1 and layer.in_channels > 3)
    ]
