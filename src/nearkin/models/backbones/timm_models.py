"""timm's backbones, with errors that name the cause."""

from typing import Any

import timm
import torch
from torch import Tensor, nn

from nearkin.errors import InputError, did_you_mean, require
from nearkin.models.backbones.base import Backbone, Preprocessing

_OTHER_WEIGHTS = (
    "Use --weights none to start from random weights, or --weights PATH for an earlier run."
)


class TimmBackbone(Backbone):
    prefers_channels_last = True

    def __init__(self, name: str) -> None:
        self.name = name
        self._record = record = _find_record(name)
        size = tuple(record["input_size"][1:])
        is_size_fixed = record["fixed_input_size"]
        self.preprocessing = Preprocessing(record["mean"], record["std"], size, is_size_fixed)

    def build(self, size: tuple[int, int], pretrained: bool) -> nn.Module:
        has_weights = any(self._record.get(source) for source in ("url", "hf_hub_id", "file"))
        require(
            has_weights or not pretrained,
            f"timm has no pretrained weights for {self.name}. {_OTHER_WEIGHTS}",
        )
        options: dict[str, Any] = {"img_size": size} if self.preprocessing.is_size_fixed else {}
        try:
            return timm.create_model(self.name, pretrained=pretrained, num_classes=0, **options)
        except Exception as error:  # the hub's client raises many kinds, none of them specific
            if pretrained and not isinstance(error, AssertionError | TypeError):
                raise InputError(
                    f"Cannot download the pretrained weights of {self.name} "
                    f"({type(error).__name__}). Either huggingface.co is out of reach, or it lacks "
                    f"{self._record.get('hf_hub_id')}. {_OTHER_WEIGHTS}"
                ) from error
            raise InputError(
                f"Cannot build {self.name} for size {size}: {error}. Change --size."
            ) from error

    def count_stages(self) -> int:
        try:
            with torch.device("meta"):  # only the structure matters
                network = timm.create_model(self.name, num_classes=0)
        except (NotImplementedError, RuntimeError):  # some read a tensor while they are built
            network = timm.create_model(self.name, num_classes=0)
        if not hasattr(network, "forward_intermediates"):
            return 1
        return max(1, len(_last_module_by_stride(network)))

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

    def layers(self, network: Any) -> list[list[str]]:
        groups = timm.models.group_parameters(network, network.group_matcher(coarse=False))
        return [groups[depth] for depth in sorted(groups)]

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
