"""An int8 graph in the quantise–dequantise form, which runtimes fuse into integer operators.

Activations are unsigned: with signed ones onnxruntime leaves many convolutions in float.
"""

import copy
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import NodeProto

from nearkin.compression.quantization import uint8_grid
from nearkin.data.images.resizing import Pixels
from nearkin.embedding.onnx_encoder import open_session
from nearkin.exporting.graph import Graph
from nearkin.exporting.int8_weights import Bounds, IntegerLayer, write_layer
from nearkin.exporting.packing import stored_bytes
from nearkin.exporting.tracing import trace
from nearkin.models.embedder import Embedder
from nearkin.models.onnx_format import INPUT

_IMAGES_PER_BATCH = 8
_SPARE_BYTES = 500  # for each layer, as the operators that unpack it vary in size


def trace_open(embedder: Embedder, layers: Sequence[str]) -> Graph:
    """The graph that `int8_model` starts from, which still lacks these layers' weights."""
    # Integer convolutions put channels last, where broadcasting three values at a time is slow.
    embedder, width = copy.deepcopy(embedder), embedder.spec.size[1]
    embedder.mean, embedder.std = (x.repeat(1, 1, width) for x in (embedder.mean, embedder.std))
    return trace(embedder, [f"{name}.weight" for name in layers])


def bytes_beside_weights(embedder: Embedder, layers: Sequence[str]) -> int:
    """Of its int8 graph: the operators, scales, biases and whatever stays in float."""
    blank = {}
    for name in layers:
        shape = embedder.get_parameter(f"{name}.weight").shape
        blank[name] = IntegerLayer(np.zeros(shape, np.int8), np.ones(shape[0], np.float32), (0, 1))
    images = np.zeros((1, *embedder.spec.size, 3), np.uint8)
    size: int = int8_model(trace_open(embedder, layers), blank, images).ByteSize()
    weights = sum(stored_bytes(layer.integers.size, 1, 0) for layer in blank.values())
    return size - weights + _SPARE_BYTES * len(layers)


def int8_model(
    graph: Graph, layers: Mapping[str, IntegerLayer], images: Pixels, rounds_attention: bool = True
) -> onnx.ModelProto:
    """`images` set the ranges of the activations that training did not round. It edits `graph`."""
    bounds: dict[str, Bounds] = {}
    written = (write_layer(graph, f"{n}.weight", layer, bounds) for n, layer in layers.items())
    operators = [node for node in written if node is not None]
    results = _integer_results(graph, {n.output[0] for n in operators if n.op_type == "Conv"})
    products = _attention_products(graph) if rounds_attention else []
    factors = [name for node in products for name in node.input]
    unknown = [name for name in dict.fromkeys([*results, *factors]) if name not in bounds]
    bounds = _measure(graph, unknown, images) | bounds
    for name in reversed(results):
        if (node := graph.nodes[name]).op_type == "MaxPool":  # it runs on integers if grids agree
            bounds[node.input[0]] = bounds[name]

    for node in operators:
        # Other readers of a float value, such as a residual stream, keep it whole.
        if (source := node.input[0]) not in results:
            node.input[0] = _round(graph, source, f"{source}/rounded", bounds[source])
    for node in products:
        node.input[:] = [
            _round(graph, name, f"{name}/rounded", bounds[name]) for name in node.input
        ]
    for name in results:
        node = graph.nodes[name]
        if node.op_type == "Relu":  # a grid that starts at zero does the same
            _round(graph, node.input[0], name, (0.0, bounds[name][1]))
        else:
            graph.rename_output(node, f"{name}/float")
            _round(graph, node.output[0], name, bounds[name])
    return graph.model()


def _attention_products(graph: Graph) -> list[NodeProto]:
    """Those of two activations: queries with keys, and attention weights with values."""
    activations = {INPUT}
    products = []
    for node in graph.in_order():
        if node.op_type == "MatMul" and activations.issuperset(node.input):
            products.append(node)
        if node.op_type != "Shape" and activations.intersection(node.input):
            activations.update(node.output)
    return products


def _integer_results(graph: Graph, convolutions: set[str]) -> list[str]:
    """The values that integer operators make, in order."""
    results: dict[str, None] = {}
    for node in graph.in_order():
        name = node.output[0]
        if name in convolutions or _carries_integers(graph, node, results):
            relu = graph.only_consumer(name, "Relu") if node.op_type != "MaxPool" else None
            results[name if relu is None else relu.output[0]] = None
    return list(results)


def _carries_integers(graph: Graph, node: NodeProto, results: Mapping[str, None]) -> bool:
    if node.op_type == "MaxPool" and len(graph.consumers(node.input[0])) > 1:
        return False
    return node.op_type in ("Add", "MaxPool") and all(name in results for name in node.input)


def _measure(graph: Graph, names: list[str], images: Pixels) -> dict[str, Bounds]:
    if not names:
        return {}
    session = open_session(graph.model(names).SerializeToString(), optimise=False)
    extremes = np.array(
        [
            [(values.min(), values.max()) for values in session.run(names, {INPUT: batch})]
            for batch in np.array_split(images, -(-len(images) // _IMAGES_PER_BATCH))
        ]
    )  # (batches, names, 2)
    lows, highs = extremes[..., 0].min(0).tolist(), extremes[..., 1].max(0).tolist()
    return dict(zip(names, zip(lows, highs, strict=True), strict=True))


def _round(graph: Graph, source: str, name: str, bounds: Bounds) -> str:
    step, zero = uint8_grid(*bounds)
    grid = [
        graph.add_constant(f"{name}/scale", np.array(step, np.float32)),
        graph.add_constant(f"{name}/zero", np.array(zero, np.uint8)),
    ]
    whole = graph.add("QuantizeLinear", [source, *grid], f"{name}/uint8")
    return graph.add("DequantizeLinear", [whole, *grid], name)
