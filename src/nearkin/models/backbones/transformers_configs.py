"""What a transformers repository says of its model, read without transformers."""

from typing import Any

from nearkin.models.backbones.base import Preprocessing
from nearkin.models.backbones.repositories import Repository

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


def describe_repository(repository: Repository, config: dict[str, Any]) -> dict[str, Any]:
    """All that it takes to build the network and prepare its images."""
    processor = repository.read_json("preprocessor_config.json")
    processor = processor or repository.read_json("processor_config.json").get(
        "image_processor", {}
    )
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
