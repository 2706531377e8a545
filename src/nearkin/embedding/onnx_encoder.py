"""Opening an ONNX file that nearkin wrote, and running it in onnxruntime."""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError

from nearkin.data.images.resizing import Pixels
from nearkin.distributed.cores import own_threads
from nearkin.embedding.encoder import Encoder, Run, Vectors
from nearkin.errors import InputError, require
from nearkin.models.metadata import ModelMetadata, Weights, parse_description, verify_checksum
from nearkin.models.onnx_format import FORMAT, FORMAT_VERSION, INPUT, MOST_BYTES, OUTPUT
from nearkin.models.spec import ModelSpec

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_NO_CUDA = (
    "onnxruntime cannot use CUDA here. Install onnxruntime-gpu in place of onnxruntime, with the "
    "CUDA libraries that it needs; or use --device cpu."
)


class OnnxEncoder(Encoder):
    """Runs a file's `content`."""

    def __init__(self, content: bytes, spec: ModelSpec, device: str = "cpu") -> None:
        self.content = content
        self.spec = spec
        self.device = device
        self._session = open_session(content, device)
        blank = self._run(np.zeros((1, *spec.size, 3), np.uint8))
        self.dim = blank.shape[1]
        self.gives_numbers = bool(np.isfinite(blank).all())

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxEncoder, (self.content, self.spec, self.device)  # a session cannot be pickled

    def on(self, device: str) -> "OnnxEncoder":
        return self if device == self.device else OnnxEncoder(self.content, self.spec, device)

    def running(self, images: int) -> AbstractContextManager[Run]:
        return nullcontext(self._run)

    def _run(self, pixels: Pixels) -> Vectors:
        vectors: Vectors = self._session.run([OUTPUT], {INPUT: pixels})[0]
        return vectors


def open_onnx(path: Path, device: str = "cpu") -> tuple[OnnxEncoder, ModelMetadata]:
    """The file, checked. `device` is "cpu" or "cuda"."""
    try:
        require(path.stat().st_size <= MOST_BYTES, f"{path} is too large to be an ONNX file.")
        content = path.read_bytes()
        spec, metadata = _check(path, onnx.load_model_from_string(content))
    except (OSError, DecodeError) as error:
        raise InputError(f"{path} is damaged, or is not an ONNX file ({error}).") from error
    try:
        encoder = OnnxEncoder(content, spec, device)
    except InputError:
        raise
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise InputError(f"{path} is damaged: onnxruntime cannot run it ({error}).") from error
    require(encoder.gives_numbers, f"{path} is damaged: its embeddings are not finite.")
    return encoder, metadata


def _check(path: Path, model: onnx.ModelProto) -> tuple[ModelSpec, ModelMetadata]:
    entries = {entry.key: entry.value for entry in model.metadata_props}
    described = parse_description(path, entries, FORMAT, FORMAT_VERSION)
    is_whole = not any(tensor.external_data for tensor in model.graph.initializer)
    require(is_whole, f"{path} keeps weights in other files, which nearkin's never do.")
    verify_checksum(path, entries, weights_of(model))
    return described


def weights_of(model: onnx.ModelProto) -> Weights:
    """What the file's checksum covers."""
    return (tensor.raw_data for tensor in model.graph.initializer)


def open_session(
    content: bytes, device: str = "cpu", *, optimise: bool = True, save_to: Path | None = None
) -> Any:
    """`save_to` gets the graph as it will run."""
    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.intra_op_num_threads, options.log_severity_level = own_threads(), 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # NumPy runs next
    if not optimise:
        options.graph_optimization_level = levels.ORT_ENABLE_BASIC  # it still unpacks only once
    if save_to is not None:
        options.optimized_model_filepath = str(save_to)
    if device == "cpu":
        return onnxruntime.InferenceSession(content, options, [_CPU])
    require(_CUDA in onnxruntime.get_available_providers(), _NO_CUDA)
    onnxruntime.preload_dlls()  # those that pip installed, which are on no search path
    own_gpu = {"device_id": int(os.environ.get("LOCAL_RANK", "0"))}
    session = onnxruntime.InferenceSession(content, options, [(_CUDA, own_gpu), _CPU])
    require(_CUDA in session.get_providers(), _NO_CUDA)  # it falls back to the CPU, unasked
    return session
