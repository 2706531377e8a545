"""Vision models of the transformers library. No code from a repository ever runs."""

import inspect
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nearkin.errors import InputError, needs_extra, require
from nearkin.models.backbones.base import Backbone, Tokens, spaced_blocks
from nearkin.models.backbones.repositories import Repository, explaining_failures
from nearkin.models.backbones.transformers_configs import architecture_only, read_preprocessing
from nearkin.models.backbones.transformers_inputs import inputs_for
from nearkin.models.backbones.transformers_processors import colour_corrections
from nearkin.progress import errors_only

# Their pooler is a dense layer on the class token, which most checkpoints have no weights for.
_UNTRAINED_POOLERS = ("vit", "deit", "ijepa")
_WITHOUT_CLASS_TOKEN = ("siglip_vision_model", "ijepa")
_CLASS_TOKEN = re.compile(r"(cls|class)_(token|embed)")
_BLOCK = re.compile(r".*?\.\d+(\.(?:layers?|blocks)\.\d+)?(?=\.)")


class TransformersBackbone(Backbone):
    """Of a model with an image tower and a text tower, such as CLIP, it takes the first."""

    description: dict[str, Any]

    def __init__(self, name: str, description: dict[str, Any], repository: Repository) -> None:
        self.name = name
        self.description = description
        self._repository = repository
        self.preprocessing = read_preprocessing(description)
        self._config = config = _create_config(name, description["config"])
        is_vit = (
            isinstance(getattr(config, "patch_size", None), int)
            and hasattr(config, "hidden_size")  # MobileViT has patches too, inside a CNN
            and not hasattr(config, "depths")
        )
        self.patch_size = config.patch_size if is_vit else None
        is_usual = is_vit and config.model_type not in _WITHOUT_CLASS_TOKEN
        self.has_class_token = description.get("has_class_token", is_usual)

    def corrected(self, processor_file: Path | None) -> dict[str, Any]:
        """Its description, plus what the network and the image processor do that is not usual.

        Nothing else is added, since a model's space depends on its description.
        """
        description = dict(self.description)
        with errors_only("transformers"), torch.random.fork_rng(devices=[]):
            with torch.device("meta"):
                names = [name for name, _ in self._create().named_parameters()]
            if processor_file is not None:
                found = colour_corrections(self.name, processor_file.parent, self.preprocessing)
                description["processor"] = description["processor"] | found
        has_class_token = self.patch_size is not None and any(map(_CLASS_TOKEN.search, names))
        if has_class_token != self.has_class_token:
            description["has_class_token"] = has_class_token
        return description

    def build(self, size: tuple[int, int], pretrained: bool) -> nn.Module:
        with errors_only("transformers"):  # it lists each weight left out, such as a classifier's
            return (self._load() if pretrained else self._create()).float()

    def _class_and_options(self) -> tuple[Any, dict[str, Any]]:
        from transformers import MODEL_MAPPING

        kind: Any = MODEL_MAPPING[type(self._config)]
        is_encoder = not getattr(self._config, "is_encoder_decoder", False)
        require(
            is_encoder and getattr(kind, "main_input_name", None) == "pixel_values",
            f"{self.name} is a {self._config.model_type} model, not an image encoder.",
        )
        lacks_pooler = self._config.model_type in _UNTRAINED_POOLERS
        return kind, {"add_pooling_layer": False} if lacks_pooler else {}

    def _create(self) -> nn.Module:
        kind, options = self._class_and_options()
        try:
            return kind(self._config, **options)  # type: ignore[no-any-return]
        except (ImportError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"Cannot build {self.name} from its config.json: {error}") from error

    def _load(self) -> nn.Module:
        kind, options = self._class_and_options()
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
        return network  # type: ignore[no-any-return]

    def current_names(self, network: Any, saved: Collection[str]) -> dict[str, str]:
        """transformers renames modules between releases, and keeps rules for its older files."""
        from transformers.conversion_mapping import get_model_conversion_mapping
        from transformers.core_model_loading import WeightRenaming, rename_source_key

        stored = network.state_dict().keys()
        if stored == set(saved):
            return super().current_names(network, saved)
        rules = get_model_conversion_mapping(network, add_legacy=False)
        renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
        # Some tables that older releases stored, such as Swin's indices, are now computed.
        computed = {_last_word(name) for name, _ in network.named_buffers() if name not in stored}
        return {
            name: name if name in stored else rename_source_key(name, renamings, [])[0]
            for name in saved
            if name in stored or _last_word(name) not in computed
        }

    def check_maps(self, network: nn.Module, images: Tensor) -> None:
        """Before any attention, a change to one patch must show at its place in the map."""
        if self.patch_size is None:
            return
        pair = images[:1].repeat(2, 1, 1, 1)
        pair[1, :, : self.patch_size, : self.patch_size] += 1
        first = self._run(network, pair, output_hidden_states=True).hidden_states[0]
        before, after = self._as_map(first, pair)
        changes = (after - before).norm(dim=0)
        require(
            changes.argmax() == 0 < changes.max(),
            f"The tokens of {self.name} are not in the order of its patches. Use --pooling "
            "backbone --stages 1.",
        )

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

    def _run(self, network: nn.Module, images: Tensor, **options: Any) -> Any:
        if self.description["processor"].get("is_bgr"):
            images = images.flip(1)
        takes = inspect.signature(network.forward).parameters
        own_size = (getattr(self._config, "image_size", None),) * 2
        if "interpolate_pos_encoding" in takes and tuple(images.shape[2:]) != own_size:
            options["interpolate_pos_encoding"] = True
        inputs = inputs_for(self._config, images)
        return network(**inputs, return_dict=True, **options)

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


def _last_word(name: str) -> str:
    return name.rpartition(".")[2]


def _create_config(name: str, values: dict[str, Any]) -> Any:
    try:
        import transformers
    except ImportError as error:
        raise InputError(needs_extra(f"The backbone {name}", "transformers")) from error
    kind = str(values.get("model_type"))
    require(
        kind in transformers.CONFIG_MAPPING,
        f"transformers {transformers.__version__} has no model of the type {kind}, and nearkin "
        f"never runs code from {name}. Upgrade transformers, or choose another backbone.",
    )
    values = _with_floats(architecture_only(values), transformers.CONFIG_MAPPING[kind])
    try:
        with errors_only("transformers"):
            config = transformers.AutoConfig.for_model(**values)
    except Exception as error:  # the errors of its validators share no base
        cause = " ".join(str(error).split())
        raise InputError(f"transformers refuses the config.json of {name}: {cause}") from error
    config = getattr(config, "vision_config", config)
    require(
        type(config) in transformers.MODEL_MAPPING,
        f"transformers cannot build the image encoder of {name} alone. Choose another backbone.",
    )
    if hasattr(config, "mask_ratio"):  # ViT-MAE hides patches even in evaluation mode
        config.mask_ratio = 0.0
    return config


def _with_floats(values: dict[str, Any], config_class: Any) -> dict[str, Any]:
    """transformers 5.0 took a 4 for a 4.0, and later releases refuse it."""
    parts = getattr(config_class, "sub_configs", {})
    converted = dict(values)
    for key, value in values.items():
        if key in parts and isinstance(value, dict):
            converted[key] = _with_floats(value, parts[key])
        elif type(value) is int and isinstance(getattr(config_class, key, None), float):
            converted[key] = float(value)
    return converted
