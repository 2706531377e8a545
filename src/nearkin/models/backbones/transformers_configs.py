"""What a transformers repository says of its model, read without transformers."""

import math
from pathlib import Path
from typing import Any

from nearkin.models.backbones.base import Preprocessing
from nearkin.models.backbones.repositories import OutOfReach, Repository
from nearkin.progress import log

NAFLEX = "siglip2_vision_model"

# These name code to fetch, or describe a classifier or the saving rather than the network.
_DROPPED = (
    "attn_implementation",
    "auto_map",
    "dtype",
    "experts_implementation",
    "id2label",
    "label2id",
    "quantization_config",
    "torch_dtype",
    "transformers_version",
)
_PROCESSOR_KEYS = ("image_mean", "image_std", "do_normalize", "do_center_crop", "crop_size", "size")


def find_processor(repository: Repository) -> Path | None:
    """The file that says how images are prepared. Loading only a network does not cache it."""
    try:
        path = repository.find("preprocessor_config.json", "processor_config.json")
        cause = f"{repository.place} has no preprocessor_config.json"
    except OutOfReach:
        path = None
        cause = (
            "huggingface.co is out of reach, and the cache holds no preprocessor_config.json of "
            f"{repository.place}"
        )
    if path is None:
        log.warning(f"{cause}. Its images get ImageNet's mean and deviation, which may be wrong.")
    return path


def describe_repository(
    repository: Repository, config: dict[str, Any], processor_file: Path | None
) -> dict[str, Any]:
    """All that it takes to build the network and prepare its images."""
    processor = {} if processor_file is None else repository.read_json(processor_file)
    processor = processor.get("image_processor", processor)
    kept = {key: processor[key] for key in _PROCESSOR_KEYS if processor.get(key) is not None}
    return {"config": architecture_only(config), "processor": kept}


def architecture_only(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: architecture_only(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if key not in _DROPPED and not key.startswith("_")
    }


def read_preprocessing(description: dict[str, Any]) -> Preprocessing:
    """A config's `image_size` comes last: DINOv2's says 518, and its processor crops to 224."""
    processor = description["processor"]
    config = description["config"].get("vision_config") or description["config"]
    usual = Preprocessing()
    crop = processor.get("crop_size") if processor.get("do_center_crop", True) else None
    size = crop or processor.get("size")
    if not size and config.get("model_type") == NAFLEX:
        size = config.get("patch_size", 16) * math.isqrt(config.get("num_patches", 256))
    if not size:
        size = config.get("image_size")
        size = min(size, usual.size[0]) if isinstance(size, int) else usual.size[0]
    if isinstance(size, dict):
        side = size.get("shortest_edge") or usual.size[0]
        size = size.get("height") or side, size.get("width") or side
    height, width = (size, size) if isinstance(size, int) else size
    if not processor.get("do_normalize", True):
        return Preprocessing((0.0,) * 3, (1.0,) * 3, (height, width))
    mean = _for_each_channel(processor.get("image_mean", usual.mean))
    std = _for_each_channel(processor.get("image_std", usual.std))
    return Preprocessing(mean, std, (height, width))


def _for_each_channel(values: Any) -> tuple[float, ...]:
    return (float(values),) * 3 if isinstance(values, int | float) else tuple(map(float, values))
