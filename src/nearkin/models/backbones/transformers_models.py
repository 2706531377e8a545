"""Vision models of the transformers library. No code from a repository ever runs."""

import inspect
import re
from typing import Any

import torch
from torch import Tensor, nn

from nearkin.errors import InputError, needs_extra, require
from nearkin.models.backbones.base import Backbone, Tokens, spaced_blocks
from nearkin.models.backbones.repositories import Repository, explaining_failures
from nearkin.models.backbones.transformers_configs import architecture_only, read_preprocessing
from nearkin.progress import errors_only

# Their pooler is a dense layer on the class token, which most checkpoints have no weights for.
_UNTRAINED_POOLERS = ("vit", "deit", "ijepa")
_WITHOUT_CLASS_TOKEN = ("siglip_vision_model", "ijepa")
_BLOCK = re.compile(r".*?\.\d+(\.(?:layers?|blocks)\.\d+)?(?=\.)")


class TransformersBackbone(Backbone):
    """Of a model with an image tower and a text tower, such as CLIP, it takes the first."""

    def __init__(self, name: str, description: dict[str, Any], repository: Repository) -> None:
        self.name = name
        self.description = description
        self._repository = repository
        self.preprocessing = read_preprocessing(description)
        self._config = config = _create_config(name, description["config"])
        patch_size = getattr(config, "patch_size", None)
        self._is_vit = isinstance(patch_size, int) and not hasattr(config, "depths")
        self.patch_size = config.patch_size if self._is_vit else None
        self.has_class_token = self._is_vit and config.model_type not in _WITHOUT_CLASS_TOKEN

    def build(self, size: tuple[int, int], pretrained: bool) -> nn.Module:
        from transformers import MODEL_MAPPING

        kind: Any = MODEL_MAPPING[type(self._config)]
        require(
            kind.main_input_name == "pixel_values" and not self._config.is_encoder_decoder,
            f"{self.name} is a {self._config.model_type} model, not an image encoder.",
        )
        options = {}
        if self._config.model_type in _UNTRAINED_POOLERS:
            options["add_pooling_layer"] = False
        with errors_only("transformers"):  # it lists each weight left out, such as a classifier's
            network = self._load(kind, options) if pretrained else kind(self._config, **options)
        return network.float()  # type: ignore[no-any-return]

    def _load(self, kind: Any, options: dict[str, Any]) -> Any:
        with explaining_failures(self._repository):
            network, report = kind.from_pretrained(
                self._repository.location,
                revision=self._repository.revision or "main",
                config=self._config,
                dtype=torch.float32,
                use_kernels=False,  # those are code from the hub
                output_loading_info=True,
                **options,
            )
        missing = sorted(name for name in report["missing_keys"] if "mask_token" not in name)
        missing = [name for name in missing if not name.endswith("num_batches_tracked")]
        if missing:
            raise InputError(
                f"{self.name} lacks {len(missing)} of its network's weights, such as {missing[0]}. "
                "Give a complete model."
            )
        return network

    def pooled(self, network: nn.Module, images: Tensor) -> Tensor:
        return self._pooled(self._run(network, images))

    def count_stages(self) -> int:
        return len(getattr(self._config, "depths", [1]))

    def feature_maps(
        self, network: nn.Module, images: Tensor, stages: int
    ) -> tuple[list[Tensor], Tensor]:
        output = self._run(network, images, output_hidden_states=True)
        states = output.get("reshaped_hidden_states") or output.hidden_states
        require(stages <= len(states), f"{self.name} has {len(states)} stages")
        maps = [self._as_map(state, images) for state in states[-stages:]]
        return maps, self._pooled(output)

    def pool(self, network: nn.Module, last: Tensor) -> Tensor:
        return last

    def tokens(self, network: nn.Module, images: Tensor, stages: int) -> list[Tokens]:
        if not self.has_class_token:
            return super().tokens(network, images, stages)
        output = self._run(network, images, output_hidden_states=True)
        after_blocks = output.hidden_states[1:]
        earlier = [after_blocks[block] for block in spaced_blocks(len(after_blocks), stages)[:-1]]
        return [
            Tokens(state[:, 0], self._as_map(state, images))
            for state in [*earlier, output.last_hidden_state]
        ]

    def layers(self, network: nn.Module) -> list[list[str]]:
        """What lies outside the numbered blocks joins the input, or the block before it."""
        names = [name for name, _ in network.named_parameters()]
        layers: dict[str, list[str]] = {"": []}
        current = ""
        for name in names:
            if "embed" in name.partition(".")[0]:
                layers[""].append(name)
                continue
            if block := _BLOCK.match(name):
                current = block[0]
            layers.setdefault(current, []).append(name)
        return [layer for layer in layers.values() if layer]

    def _run(self, network: nn.Module, images: Tensor, **options: bool) -> Any:
        takes = inspect.signature(network.forward).parameters
        own_size = (getattr(self._config, "image_size", None),) * 2
        if "interpolate_pos_encoding" in takes and tuple(images.shape[2:]) != own_size:
            options["interpolate_pos_encoding"] = True
        return network(pixel_values=images, return_dict=True, **options)

    def _pooled(self, output: Any) -> Tensor:
        pooled: Tensor | None = output.get("pooler_output")
        if pooled is not None:
            return pooled.flatten(1)
        last: Tensor = output.last_hidden_state
        if last.ndim == 4:
            return last.mean((2, 3))
        return last[:, 0] if self.has_class_token else last.mean(1)

    def _as_map(self, state: Tensor, images: Tensor) -> Tensor:
        """(batch, channels, rows, columns). Class and register tokens come before the patches."""
        if state.ndim == 4:
            return state
        if self.patch_size is None:
            raise InputError(f"{self.name} offers no feature map")
        rows, columns = (side // self.patch_size for side in images.shape[2:])
        return torch.unflatten(state[:, -rows * columns :].mT, 2, (rows, columns))


def _create_config(name: str, values: dict[str, Any]) -> Any:
    try:
        import transformers
    except ImportError as error:
        raise InputError(needs_extra(f"The backbone {name}", "transformers")) from error
    kind = values.get("model_type")
    require(
        kind in transformers.CONFIG_MAPPING,
        f"transformers {transformers.__version__} has no model of the type {kind}, and nearkin "
        f"never runs code from {name}. Upgrade transformers, or choose another backbone.",
    )
    with errors_only("transformers"):
        config = transformers.AutoConfig.for_model(**architecture_only(values))
    config = getattr(config, "vision_config", config)
    require(
        type(config) in transformers.MODEL_MAPPING,
        f"transformers cannot build the image encoder of {name} alone. Choose another backbone.",
    )
    return config
