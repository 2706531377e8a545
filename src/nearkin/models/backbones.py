"""timm backbones, with errors that name the cause."""

from typing import Any

import timm
import torch
from torch import nn

from nearkin.errors import InputError, did_you_mean, require


def describe_backbone(name: str) -> dict[str, Any]:
    """timm's record of a backbone: its input size, normalisation and weights."""
    # Names such as "hf-hub:…" are refused, so that opening a model file never goes online.
    if ":" in name or not timm.is_model(name):
        hint = did_you_mean(name.split(".")[0], timm.list_models())
        raise InputError(f"timm has no backbone called {name}.{hint} See `timm.list_models()`.")
    try:
        record = timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        known = ", ".join(timm.list_pretrained(f"{name.split('.')[0]}.*")) or "none"
        raise InputError(f"timm has no weights called {name}. Known ones: {known}.") from error
    return dict((record or timm.models.PretrainedCfg()).to_dict())


def create_backbone(name: str, size: tuple[int, int], pretrained: bool) -> nn.Module:
    """The backbone without its classifier."""
    record = describe_backbone(name)
    options: dict[str, Any] = {"img_size": size} if record["fixed_input_size"] else {}
    mend = "Use --weights none to start from random weights, or --weights PATH for an earlier run."
    require(
        not pretrained or any(record.get(source) for source in ("url", "hf_hub_id", "file")),
        f"timm has no pretrained weights for {name}. {mend}",
    )
    try:
        return timm.create_model(name, pretrained=pretrained, num_classes=0, **options)
    except Exception as error:  # the hub's client raises many kinds, none of them specific
        if pretrained and not isinstance(error, AssertionError | TypeError):
            raise InputError(
                f"Cannot download the pretrained weights of {name} ({type(error).__name__}). "
                f"Either huggingface.co is out of reach, or it lacks {record.get('hf_hub_id')}. "
                f"{mend}"
            ) from error
        raise InputError(f"Cannot build {name} for size {size}: {error}. Change --size.") from error


def count_stages(name: str) -> int:
    """How many resolutions a backbone offers features at; 1 for a plain ViT."""
    try:
        with torch.device("meta"):  # only the structure matters
            backbone = timm.create_model(name, num_classes=0)
    except (NotImplementedError, RuntimeError):  # some read a tensor while they are built
        backbone = timm.create_model(name, num_classes=0)
    if not hasattr(backbone, "forward_intermediates"):
        return 1
    return max(1, len(_last_module_by_stride(backbone)))


def _last_module_by_stride(backbone: nn.Module) -> dict[int, str]:
    return {stage["reduction"]: stage["module"] for stage in getattr(backbone, "feature_info", [])}


def remove_last_stride(backbone: nn.Module) -> None:
    """Keep the last stage at the resolution of the one before."""
    last_at = _last_module_by_stride(backbone)
    modules = list(backbone.named_modules())
    names = [name for name, _ in modules]
    before = last_at[sorted(last_at)[-2]] if len(last_at) > 1 else None
    require(before in names, "--last-stride 1 needs a CNN with stages, such as a ResNet.")
    for name, module in modules[names.index(str(before)) + 1 :]:
        if name.startswith(f"{before}.") or getattr(module, "stride", 1) not in (2, (2, 2)):
            continue
        if isinstance(module, nn.Conv2d):
            module.stride = (1, 1)
        elif isinstance(module, nn.AvgPool2d):
            module.kernel_size = module.stride = 1
