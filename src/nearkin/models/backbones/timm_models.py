"""timm's backbones, with errors that name the cause."""

from functools import cached_property
from typing import Any, NamedTuple

import timm
import torch
from torch import Tensor, nn

from nearkin.errors import InputError, did_you_mean, require
from nearkin.models.backbones.base import Backbone, Preprocessing, Tokens, spaced_blocks
from nearkin.models.backbones.repositories import OTHER_WEIGHTS, Repository, explaining_failures

# These resample their position embeddings for another size.
_VISION_TRANSFORMERS = (timm.models.VisionTransformer, timm.models.Eva)
_PREPROCESSING_KEYS = ("input_size", "fixed_input_size", "mean", "std")


class TimmBackbone(Backbone):
    prefers_channels_last = True

    def __init__(self, name: str) -> None:
        self.name = name
        self._record = _find_record(name)
        self._architecture = name
        self._arguments: dict[str, Any] = {}
        self.preprocessing = _read_preprocessing(self._record)

    def build(self, size: tuple[int, int], pretrained: bool) -> nn.Module:
        options: dict[str, Any] = {"img_size": size} if self.preprocessing.is_size_fixed else {}
        create = self._create_pretrained if pretrained else self._create_random
        try:
            return create(**options)
        except InputError as error:
            if not isinstance(error.__cause__, AssertionError | TypeError):
                raise
            raise self._unfit(size, error.__cause__) from error
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            raise self._unfit(size, error) from error

    def _unfit(self, size: tuple[int, int], cause: BaseException) -> InputError:
        return InputError(f"Cannot build {self.name} for size {size}: {cause}. Change --size.")

    def _create_random(self, **options: Any) -> nn.Module:
        arguments: dict[str, Any] = self._arguments | options | {"num_classes": 0}
        return timm.create_model(self._architecture, **arguments)

    def _create_pretrained(self, **options: Any) -> nn.Module:
        source = next(filter(None, map(self._record.get, ("hf_hub_id", "url", "file"))), None)
        require(source, f"timm has no pretrained weights for {self.name}. {OTHER_WEIGHTS}")
        with explaining_failures(Repository(str(source), is_local=False)):
            return timm.create_model(self.name, pretrained=True, num_classes=0, **options)

    @cached_property
    def _structure(self) -> "_Structure":
        with torch.random.fork_rng(devices=[]):
            try:
                with torch.device("meta"):
                    network: Any = self._create_random()
            except (NotImplementedError, RuntimeError):  # some read a tensor while they are built
                network = self._create_random()
        stages = 1
        if hasattr(network, "forward_intermediates"):
            stages = max(1, len(_last_module_by_stride(network)))
        if not isinstance(network, _VISION_TRANSFORMERS):
            return _Structure(stages, None, False)
        is_plain = isinstance(network.patch_embed, timm.layers.PatchEmbed)  # not a CNN's output
        patch_size = network.patch_embed.patch_size[0] if is_plain else None
        return _Structure(stages, patch_size, network.cls_token is not None)

    @cached_property
    def patch_size(self) -> int | None:  # type: ignore[override]
        return self._structure.patch_size

    @cached_property
    def has_class_token(self) -> bool:  # type: ignore[override]
        return self._structure.has_class_token

    def count_stages(self) -> int:
        return self._structure.stages

    def feature_maps(
        self, network: Any, images: Tensor, stages: int
    ) -> tuple[list[Tensor], Tensor]:
        if not hasattr(network, "forward_intermediates"):
            return super().feature_maps(network, images, stages)
        last, maps = network.forward_intermediates(images, indices=stages)
        return maps, last

    def pool(self, network: Any, last: Tensor) -> Tensor:
        pooled: Tensor = network.forward_head(last, pre_logits=True)
        return pooled

    def tokens(self, network: Any, images: Tensor, stages: int) -> list[Tokens]:
        if not self.has_class_token:
            return super().tokens(network, images, stages)
        states = network.forward_intermediates(
            images,
            indices=spaced_blocks(len(network.blocks), stages),
            return_prefix_tokens=True,
            norm=True,
            intermediates_only=True,
        )
        return [Tokens(prefixes[:, 0], patches) for patches, prefixes in states]

    def layers(self, network: Any) -> list[list[str]]:
        groups = timm.models.group_parameters(network, network.group_matcher(coarse=False))
        layers = [groups[depth] for depth in sorted(groups)]
        if "reg_token" in layers[-1]:  # timm's patterns miss it, and put what they miss last
            layers[-1].remove("reg_token")
            layers[0].append("reg_token")
        return [layer for layer in layers if layer]

    def remove_last_stride(self, network: nn.Module) -> None:
        last_at = _last_module_by_stride(network)
        modules = list(network.named_modules())
        names = [name for name, _ in modules]
        before = last_at[sorted(last_at)[-2]] if len(last_at) > 1 else None
        if before not in names:
            super().remove_last_stride(network)
        for name, module in modules[names.index(str(before)) + 1 :]:
            if name.startswith(f"{before}.") or getattr(module, "stride", 1) not in (2, (2, 2)):
                continue
            if isinstance(module, nn.Conv2d):
                module.stride = (1, 1)
            elif isinstance(module, nn.AvgPool2d):
                module.kernel_size = module.stride = 1


class PublishedTimmBackbone(TimmBackbone):
    """One that timm saved to the hub or to a folder, such as MegaDescriptor."""

    def __init__(self, name: str, description: dict[str, Any], repository: Repository) -> None:
        self.name = name
        self.description = description
        self._repository = repository
        self._architecture = description["architecture"]
        self._arguments = description["arguments"]
        require(
            is_timm_name(self._architecture),
            f"{name} is a {self._architecture}, which timm {timm.__version__} lacks. Upgrade timm.",
        )
        record = _find_record(self._architecture) | description["preprocessing"]
        self.preprocessing = _read_preprocessing(record)

    @staticmethod
    def describe(config: dict[str, Any]) -> dict[str, Any]:
        record = config.get("pretrained_cfg", config)  # older configs are flat
        return {
            "architecture": config["architecture"],
            "arguments": config.get("model_args") or {},
            "preprocessing": {key: record[key] for key in _PREPROCESSING_KEYS if key in record},
        }

    def _create_pretrained(self, **options: Any) -> nn.Module:
        prefix = "local-dir" if self._repository.is_local else "hf-hub"
        source = f"{prefix}:{self._repository.place}"
        with explaining_failures(self._repository):
            return timm.create_model(source, pretrained=True, num_classes=0, **options)


class _Structure(NamedTuple):
    stages: int
    patch_size: int | None
    has_class_token: bool


def is_timm_name(name: str) -> bool:
    return "/" not in name and bool(timm.is_model(name))


def _read_preprocessing(record: dict[str, Any]) -> Preprocessing:
    _, height, width = record["input_size"]
    mean, std = tuple(record["mean"]), tuple(record["std"])
    return Preprocessing(mean, std, (height, width), record["fixed_input_size"])


def _find_record(name: str) -> dict[str, Any]:
    """timm's record of a backbone: its input size, normalisation and weights."""
    if not timm.is_model(name):
        hint = did_you_mean(name.split(".")[0], timm.list_models())
        raise InputError(f"timm has no backbone called {name}.{hint} See `timm.list_models()`.")
    try:
        record = timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        known = ", ".join(timm.list_pretrained(f"{name.split('.')[0]}.*")) or "none"
        raise InputError(f"timm has no weights called {name}. Known ones: {known}.") from error
    return dict((record or timm.models.PretrainedCfg()).to_dict())


def _last_module_by_stride(network: nn.Module) -> dict[int, str]:
    return {stage["reduction"]: stage["module"] for stage in getattr(network, "feature_info", [])}
