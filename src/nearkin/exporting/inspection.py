"""What an exported file really holds, and how fast it runs."""

import tempfile
import zlib
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidProtobuf

from nearkin.data.images.resizing import Pixels
from nearkin.embedding.onnx_encoder import open_session
from nearkin.errors import NearkinError
from nearkin.exporting.contents import FileMeasurement, StoredLayer
from nearkin.exporting.graph import Graph, attribute
from nearkin.exporting.timing import TIMED_BATCH, images_per_second
from nearkin.models.onnx_format import INPUT

# These run on integers, convert, or only move values about.
_NOT_FLOAT = (
    *("Q", "Dequantize", "MatMulInteger", "Nhwc", "Cast", "Transpose", "Reshape", "Shape"),
    *("Concat", "Slice", "Split", "Gather", "Squeeze", "Unsqueeze", "Expand", "Flatten"),
)


def read_layers(content: bytes) -> list[StoredLayer]:
    """Its int8 layers."""
    model = onnx.load_model_from_string(content)
    graph = Graph(model)
    stored: Counter[str] = Counter()
    for tensor in model.graph.initializer:
        if tensor.name.endswith(("/uint4", "/uint8", "/int8")):
            stored[tensor.name.partition("/")[0]] += len(tensor.raw_data)
    layers = []
    for name, node in graph.nodes.items():
        if node.op_type == "DequantizeLinear" and name.endswith(".weight"):
            integers = _integers(graph, node.input[0])
            codebooks = integers[None]
            if f"{name}/rows" in graph.nodes:
                codebooks = np.moveaxis(integers, attribute(node, "axis", 0), 0)
            counts = (np.bincount(each.view(np.uint8).ravel()) for each in codebooks)
            layers.append(
                StoredLayer(
                    name=name.removesuffix(".weight"),
                    weights=integers.size,
                    bits=round(8 * stored[name] / integers.size, 1),
                    values=max(int(np.count_nonzero(each)) for each in counts),
                    zeros=float((integers == 0).mean()),
                )
            )
    return layers


def _integers(graph: Graph, name: str) -> NDArray[Any]:
    """As onnxruntime unpacks them."""
    if (stored := graph.constant(name)) is not None:
        return stored
    unpacking = graph.model([name])
    del unpacking.graph.input[:]
    session = open_session(unpacking.SerializeToString(), optimise=False)
    integers: NDArray[Any] = session.run(None, {})[0]
    return integers


def float_operators(content: bytes) -> dict[str, int]:
    """What onnxruntime still computes in float, once it has fused all that it can."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            open_session(content, save_to=Path(folder) / "fused.onnx")
        except InvalidProtobuf as error:  # its word for a failed write
            raise NearkinError(
                f"onnxruntime cannot write to {folder}. Make room, or set TMPDIR to another disk."
            ) from error
        nodes = onnx.load(Path(folder) / "fused.onnx").graph.node
    return dict(Counter(n.op_type for n in nodes if not n.op_type.startswith(_NOT_FLOAT)))


def measure(contents: Sequence[bytes], images: Pixels) -> list[FileMeasurement]:
    feed = {INPUT: np.resize(images, (TIMED_BATCH, *images.shape[1:]))}
    runs = [partial(open_session(content).run, None, feed) for content in contents]
    return [
        FileMeasurement(len(content), len(zlib.compress(content)), speed)
        for content, speed in zip(contents, images_per_second(runs), strict=True)
    ]
