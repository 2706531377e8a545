"""An ONNX file that describes itself."""

import dataclasses
from pathlib import Path

import onnx

from nearkin.embedding.onnx_encoder import weights_of
from nearkin.errors import require
from nearkin.files import PathLike, as_path, make_folder, replacing
from nearkin.models.embedder import ImageModel
from nearkin.models.metadata import ModelMetadata, describe
from nearkin.models.onnx_format import (
    COMPRESSION_FILE,
    FORMAT,
    FORMAT_VERSION,
    MOST_BYTES,
    ONNX_FILE,
)
from nearkin.models.spec import ModelSpec
from nearkin.models.trained_classes import UNKNOWN, TrainedClasses

_MOST_METRICS_BYTES = 5000
_MOST_CLASS_BYTES = 100_000  # the file is for shipping, and a list of classes must not outweigh it


def as_bytes(model: onnx.ModelProto, spec: ModelSpec, metadata: ModelMetadata) -> bytes:
    """The file's contents. What a user's own code needs is repeated under plain keys."""
    plain = {"height": spec.size[0], "width": spec.size[1], "resize": spec.resize}
    if metadata.calibration:
        plain["threshold"] = metadata.calibration["threshold"]
    if sum(map(len, metadata.trained_classes.filters)) > _MOST_CLASS_BYTES:
        metadata = dataclasses.replace(metadata, trained_classes=UNKNOWN)
    entries = describe(spec, metadata, weights_of(model), FORMAT, FORMAT_VERSION)
    entries |= {key: str(value) for key, value in plain.items()}
    onnx.helper.set_model_props(model, entries)
    content: bytes = model.SerializeToString()
    return content


def description_bytes(spec: ModelSpec, trained: TrainedClasses) -> int:
    """At most what `as_bytes` adds to a graph."""
    described = as_bytes(onnx.ModelProto(), spec, ModelMetadata("", trained_classes=trained))
    return len(described) + _MOST_METRICS_BYTES


def check_fits(model: ImageModel) -> None:
    size = sum(tensor.nbytes for tensor in model.state_dict().values())
    require(size < MOST_BYTES, f"One ONNX file holds 2 GB, and this model has {size / 1e9:.1f}.")


def onnx_path(out: PathLike) -> Path:
    """Where an export may be written."""
    path = as_path("out", out)
    require(
        path.suffix.lower() == ".onnx" and not path.is_dir(),
        f"--out must name an .onnx file; got {out}.",
    )
    real = path.resolve()
    require(
        not (real.name == ONNX_FILE and real.with_name(COMPRESSION_FILE).exists()),
        f"{out} is the compressed model of its run. Give --out another name.",
    )
    return path


def save_onnx(path: Path, content: bytes) -> None:
    make_folder(path.parent)
    with replacing(path) as partial:
        partial.write_bytes(content)
