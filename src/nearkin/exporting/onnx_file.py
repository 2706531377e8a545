"""An ONNX file that describes itself, and running one."""

import dataclasses
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from google.protobuf.message import DecodeError
from torch import Tensor

from nearkin.errors import InputError, require
from nearkin.exporting.onnx_format import FORMAT, FORMAT_VERSION, INPUT, OUTPUT
from nearkin.files import make_folder, replacing
from nearkin.models.embedder import ImageModel
from nearkin.models.metadata import (
    ModelMetadata,
    Weights,
    describe,
    parse_description,
    verify_checksum,
)
from nearkin.models.spec import ModelSpec
from nearkin.models.trained_classes import UNKNOWN, TrainedClasses

_MOST_BYTES = 2**31 - 1  # protobuf's limit
_MOST_METRICS_BYTES = 4000
_MOST_CLASS_BYTES = 100_000  # the file is for shipping, and a list of classes must not outweigh it


def as_bytes(model: onnx.ModelProto, spec: ModelSpec, metadata: ModelMetadata) -> bytes:
    """The file's contents. What a user's own code needs is repeated under plain keys."""
    plain = {"height": spec.size[0], "width": spec.size[1], "resize": spec.resize}
    if metadata.calibration:
        plain["threshold"] = metadata.calibration["threshold"]
    if sum(map(len, metadata.trained_classes.filters)) > _MOST_CLASS_BYTES:
        metadata = dataclasses.replace(metadata, trained_classes=UNKNOWN)
    entries = describe(spec, metadata, _weights(model), FORMAT, FORMAT_VERSION)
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
    require(size < _MOST_BYTES, f"One ONNX file holds 2 GB, and this model has {size / 1e9:.1f}.")


def save_onnx(path: Path, content: bytes) -> None:
    make_folder(path.parent)
    with replacing(path) as partial:
        partial.write_bytes(content)


def load_onnx(path: Path) -> tuple["OnnxModel", ModelMetadata]:
    """Open a file that nearkin wrote."""
    try:
        require(path.stat().st_size <= _MOST_BYTES, f"{path} is too large to be an ONNX file.")
        content = path.read_bytes()
        model = onnx.load_model_from_string(content)
    except (OSError, DecodeError) as error:
        raise InputError(f"{path} is damaged, or is not an ONNX file ({error}).") from error
    entries = {entry.key: entry.value for entry in model.metadata_props}
    spec, metadata = parse_description(path, entries, FORMAT, FORMAT_VERSION)
    is_whole = not any(tensor.external_data for tensor in model.graph.initializer)
    require(is_whole, f"{path} keeps weights in other files, which nearkin's never do.")
    verify_checksum(path, entries, _weights(model))
    try:
        module = OnnxModel(content, spec)
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise InputError(f"{path} is damaged: onnxruntime cannot run it ({error}).") from error
    require(module.gives_numbers, f"{path} is damaged: its embeddings are not finite.")
    return module, metadata


def _weights(model: onnx.ModelProto) -> Weights:
    return (tensor.raw_data for tensor in model.graph.initializer)


def open_session(content: bytes, *, optimise: bool = True, save_to: Path | None = None) -> Any:
    """On the CPU, with PyTorch's number of threads. `save_to` gets the graph as it will run."""
    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    if not optimise:
        options.graph_optimization_level = levels.ORT_ENABLE_BASIC  # it still unpacks only once
    if save_to is not None:
        options.optimized_model_filepath = str(save_to)
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


class OnnxModel(ImageModel):
    """Runs a file's contents in onnxruntime, wherever an embedder would do."""

    def __init__(self, content: bytes, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.content = content
        self.session = open_session(content)
        blank = self(torch.zeros(1, 3, *spec.size))
        self.dim = blank.shape[1]
        self.gives_numbers = bool(blank.isfinite().all())

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxModel, (self.content, self.spec)  # a session cannot go to another process

    def forward(self, images: Tensor) -> Tensor:
        pixels = (images.permute(0, 2, 3, 1) * 255).round().to("cpu", torch.uint8).contiguous()
        return torch.from_numpy(self.session.run([OUTPUT], {INPUT: pixels.numpy()})[0])
