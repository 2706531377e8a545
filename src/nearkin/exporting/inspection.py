"""What an exported file really holds, and how fast it runs."""

import tempfile
import time
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from nearkin.data.images.resizing import Pixels
from nearkin.exporting.graph import Graph, attribute
from nearkin.exporting.onnx_file import open_session
from nearkin.exporting.onnx_format import INPUT

_TIMED_SECONDS, _TIMED_BATCH = 1.0, 32
# These run on integers, convert, or only move values about.
_NOT_FLOAT = (
    *("Q", "Dequantize", "MatMulInteger", "Nhwc", "Cast", "Transpose", "Reshape", "Shape"),
    *("Concat", "Slice", "Split", "Gather", "Squeeze", "Unsqueeze", "Expand", "Flatten"),
)


def read_layers(content: bytes) -> list[dict[str, Any]]:
    """Each int8 layer's `weights`, `bits`, most `values` in a codebook, and share of `zeros`."""
    graph, layers = Graph(onnx.load_model_from_string(content)), []
    for node in graph.nodes.values():
        if node.op_type == "DequantizeLinear" and node.output[0].endswith(".weight"):
            name, axis = node.output[0], attribute(node, "axis", 0)
            integers = _integers(graph, node.input[0])
            is_per_channel = f"{name}/rows" in graph.nodes
            codebooks = np.moveaxis(integers, axis, 0) if is_per_channel else [integers]
            layers.append(
                {
                    "name": name.removesuffix(".weight"),
                    "weights": integers.size,
                    "bits": 8 if graph.constant(f"{name}/uint4") is None else 4,
                    "values": max(len(np.unique(codebook)) for codebook in codebooks),
                    "zeros": float((integers == 0).mean()),
                }
            )
    return layers


def _integers(graph: Graph, name: str) -> NDArray[Any]:
    if (stored := graph.constant(name)) is not None:
        return stored
    node = graph.nodes[name]
    first, *others = (_integers(graph, source) for source in node.input)
    if node.op_type == "Cast":
        return first.astype(np.int32)
    if node.op_type == "Reshape":
        return first.reshape(others[0])
    if node.op_type == "GatherElements":
        return np.take_along_axis(first, others[0], attribute(node, "axis", 0))
    return first.take(others[0])


def float_operators(content: bytes) -> dict[str, int]:
    """What onnxruntime still computes in float, once it has fused all that it can."""
    with tempfile.TemporaryDirectory() as folder:
        open_session(content, save_to=Path(folder) / "fused.onnx")
        nodes = onnx.load(Path(folder) / "fused.onnx").graph.node
    return dict(Counter(n.op_type for n in nodes if not n.op_type.startswith(_NOT_FLOAT)))


def measure(contents: Sequence[bytes], images: Pixels) -> list[dict[str, float]]:
    """Each file's raw and zipped bytes, and its best speed. They take turns, so noise is shared."""
    feed = {INPUT: np.resize(images, (_TIMED_BATCH, *images.shape[1:]))}
    sessions = [open_session(content) for content in contents]
    fastest = [np.inf] * len(sessions)
    for _ in range(2):
        for number, session in enumerate(sessions):
            until = time.perf_counter() + _TIMED_SECONDS / 2
            while (started := time.perf_counter()) < until:
                session.run(None, feed)
                fastest[number] = min(fastest[number], time.perf_counter() - started)
    return [
        {
            "bytes": len(content),
            "zipped_bytes": len(zlib.compress(content)),
            "images_per_second": _TIMED_BATCH / seconds,
        }
        for content, seconds in zip(contents, fastest, strict=True)
    ]
