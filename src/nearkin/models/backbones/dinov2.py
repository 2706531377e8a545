"""DINOv2 as transformers publishes it, run by timm's ViT so that it needs no extra."""

import math
import re
from collections.abc import Mapping
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nearkin.errors import InputError
from nearkin.models.backbones.repositories import Repository
from nearkin.models.backbones.timm_models import TimmBackbone
from nearkin.models.backbones.transformers_configs import read_preprocessing

MODEL_TYPES = ("dinov2", "dinov2_with_registers")

# transformers leaves out of a config what has its default.
_DEFAULTS = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "mlp_ratio": 4,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-6,
    "patch_size": 14,
    "qkv_bias": True,
    "use_swiglu_ffn": False,
    "num_register_tokens": 4,
}
_RENAMED = {
    r"^dinov2\w*\.": "",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^embeddings\.register_tokens": "reg_token",
    r"^embeddings\.": "",
    r"^layernorm": "norm",
    r"^encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"attention\.attention": "attn",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"weights_in": "fc1",
    r"weights_out": "fc2",
}


class Dinov2Backbone(TimmBackbone):
    def __init__(self, name: str, description: dict[str, Any], repository: Repository) -> None:
        self.name = name
        self.description = description
        self._repository = repository
        self._config = config = _DEFAULTS | description["config"]
        self._has_registers = config["model_type"] == "dinov2_with_registers"
        self.patch_size = config["patch_size"]
        self.has_class_token = True
        self.preprocessing = read_preprocessing(description)._replace(is_size_fixed=True)

    def build(self, size: tuple[int, int], pretrained: bool) -> nn.Module:
        network = self._create(size)
        if pretrained:
            weights = self._repository.read_weights()
            try:
                network.load_state_dict(self._converted(weights, network.patch_embed.grid_size))
            except (KeyError, RuntimeError) as error:
                raise InputError(
                    f"The weights of {self.name} do not fit its config.json. Save the model again."
                ) from error
        return network  # type: ignore[no-any-return]

    def count_stages(self) -> int:
        return 1

    def _create(self, size: tuple[int, int]) -> Any:
        config = self._config
        width = config["hidden_size"]
        feed_forward = {"mlp_ratio": config["mlp_ratio"], "act_layer": config["hidden_act"]}
        if config["use_swiglu_ffn"]:
            gated = 8 * math.ceil(int(int(width * config["mlp_ratio"]) * 2 / 3) / 8)
            feed_forward = {
                "mlp_ratio": (2 * gated + 0.5) / width,  # timm rounds the product down
                "act_layer": "silu",
                "mlp_layer": timm.layers.SwiGLUPacked,
            }
        return timm.models.VisionTransformer(
            img_size=size,
            patch_size=config["patch_size"],
            num_classes=0,
            embed_dim=width,
            depth=config["num_hidden_layers"],
            num_heads=config["num_attention_heads"],
            qkv_bias=config["qkv_bias"],
            init_values=1.0,
            no_embed_class=True,
            reg_tokens=config["num_register_tokens"] if self._has_registers else 0,
            norm_layer=lambda width, **_: nn.LayerNorm(width, config["layer_norm_eps"]),
            **feed_forward,
        )

    def _converted(self, published: Mapping[str, Tensor], grid: tuple[int, int]) -> dict[str, Any]:
        """The weights under timm's names, with positions for this grid of patches."""
        weights = {
            _timm_name(name): values.float()
            for name, values in published.items()
            if not name.startswith("classifier.") and not name.endswith("mask_token")
        }
        for name in [name for name in weights if ".query." in name]:
            parts = [weights.pop(name.replace("query", p)) for p in ("query", "key", "value")]
            weights[name.replace("query", "qkv")] = torch.cat(parts)

        positions = weights.pop("position_embeddings")  # (1, 1 + side², width)
        weights["cls_token"] = weights["cls_token"] + positions[:, :1]
        side = math.isqrt(positions.shape[1] - 1)
        planes = positions[:, 1:].mT.unflatten(2, (side, side))
        planes = F.interpolate(planes, grid, mode="bicubic", antialias=self._has_registers)
        weights["pos_embed"] = planes.flatten(2).mT
        return weights


def _timm_name(name: str) -> str:
    for pattern, replacement in _RENAMED.items():
        name = re.sub(pattern, replacement, name)
    return name
