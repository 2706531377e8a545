"""Images in the form that each kind of transformers model takes."""

from typing import Any

import torch
from torch import Tensor

from nearkin.models.backbones.transformers_configs import NAFLEX


def inputs_for(config: Any, images: Tensor) -> dict[str, Tensor]:
    """The keyword arguments of the model's `forward`."""
    if config.model_type == "vit_mae":
        return _images_and_patch_order(images, config.patch_size)
    if config.model_type == NAFLEX:
        return _patches(images, config.patch_size)
    return {"pixel_values": images}


def _images_and_patch_order(images: Tensor, patch_size: int) -> dict[str, Tensor]:
    """A masked autoencoder sorts its patches by this noise, which it would otherwise draw."""
    count = (images.shape[2] // patch_size) * (images.shape[3] // patch_size)
    order = torch.arange(count, dtype=torch.float32, device=images.device)
    return {"pixel_values": images, "noise": order.expand(images.shape[0], -1)}


def _patches(images: Tensor, patch_size: int) -> dict[str, Tensor]:
    """NaFlex takes (batch, patches, patch_size² × channels), and each image's rows and columns."""
    grid = images.unfold(2, patch_size, patch_size).unfold(3, patch_size, patch_size)
    patches = grid.permute(0, 2, 3, 4, 5, 1).flatten(3).flatten(1, 2)
    return {
        "pixel_values": patches,
        "pixel_attention_mask": patches.new_ones(patches.shape[:2], dtype=torch.int32),
        "spatial_shapes": torch.tensor(grid.shape[2:4]).expand(images.shape[0], -1),
    }
