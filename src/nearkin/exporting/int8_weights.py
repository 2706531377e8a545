"""Writing a layer's integers into a graph, with batch norm folded into their scales."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto
from torch import nn

from nearkin.compression.layers import compressed_layers
from nearkin.compression.quantization import uint8_grid
from nearkin.exporting.graph import Graph, attribute
from nearkin.exporting.packing import store_integers

Bounds = tuple[float, float]

_LARGEST_BIAS = 2**30  # leaves half of int32 for the sum of products
_SMALLEST_SCALE = 1e-12


class IntegerLayer(NamedTuple):
    integers: NDArray[np.int8]
    steps: NDArray[np.float32]  # (output channels,)
    input_bounds: Bounds | None

    @staticmethod
    def all_of(model: nn.Module) -> dict[str, "IntegerLayer"]:
        """Those that `quantize` has prepared."""
        layers = {}
        for name, layer in compressed_layers(model).items():
            if not layer.compression.int_limit:
                continue
            integers, steps = (x.cpu().numpy() for x in layer.compression.integers(layer.latent))
            layers[name] = IntegerLayer(integers, steps, layer.module.input_range.bounds)
        return layers


def write_layer(
    graph: Graph, name: str, layer: IntegerLayer, bounds: dict[str, Bounds]
) -> NodeProto | None:
    """Supply the graph's open input `name`.

    If one operator can run on the integers, return it, and add its input's range to `bounds`.
    """
    integers, scales, axis = layer.integers, layer.steps.astype(np.float64), 0
    node = graph.only_consumer(name, "Conv", "Gemm", "Transpose")
    if node is not None and node.op_type == "Transpose":
        node = graph.only_consumer(node.output[0], "MatMul")
        if node is not None:
            node.input[1], integers, axis = name, integers.T, 1
    if node is None or layer.input_bounds is None or not _is_plain(graph, node, name):
        _dequantize(graph, name, store_integers(graph, name, integers, axis), scales, axis)
        return None

    input_step = uint8_grid(*bounds.setdefault(node.input[0], layer.input_bounds))[0]
    if node.op_type != "MatMul":
        scales, bias = _fold_norm(graph, node, scales)
        # A norm's scale can be zero or nearly so, and the bias must still fit its int32.
        least = np.maximum(np.abs(bias) / input_step / _LARGEST_BIAS, _SMALLEST_SCALE)
        scales = np.where(np.abs(scales) < least, np.copysign(least, scales), scales)
        bias_scales = np.float32(input_step) * scales.astype(np.float32)
        whole = graph.add_constant(f"{name}/bias/int32", np.round(bias / bias_scales).astype("i4"))
        del node.input[2:]
        node.input.append(_dequantize(graph, f"{name}/bias", whole, bias_scales, 0, np.int32))
    _dequantize(graph, name, store_integers(graph, name, integers, axis), scales, axis)
    return node


def _is_plain(graph: Graph, node: NodeProto, name: str) -> bool:
    factors = attribute(node, "alpha", 1), attribute(node, "beta", 1), attribute(node, "transB", 0)
    has_fixed_bias = all(graph.constant(bias) is not None for bias in node.input[2:] if bias)
    return (
        node.input[1] == name
        and has_fixed_bias
        and (node.op_type != "Gemm" or factors == (1, 1, 1))
    )


def _fold_norm(graph: Graph, node: NodeProto, scales: NDArray[Any]) -> tuple[Any, Any]:
    """The node's scales and bias, with any batch norm after it taken into them and removed."""
    given = graph.constant(node.input[2]) if len(node.input) > 2 else None
    bias = np.zeros(len(scales)) + (0 if given is None else given)
    norm = graph.only_consumer(node.output[0], "BatchNormalization")
    statistics: list[Any] = [] if norm is None else [graph.constant(n) for n in norm.input[1:]]
    if norm is None or any(values is None for values in statistics):
        return scales, bias
    gain, offset, mean, variance = (values.astype(np.float64) for values in statistics)
    factor = gain / np.sqrt(variance + attribute(norm, "epsilon", 1e-5))
    graph.rename_output(node, norm.output[0])
    return scales * factor, (bias - mean) * factor + offset


def _dequantize(
    graph: Graph, name: str, source: str, scales: NDArray[Any], axis: int, kind: Any = np.int8
) -> str:
    inputs = [source, graph.add_constant(f"{name}/scale", scales.astype(np.float32))]
    if kind is np.int8:
        inputs.append(graph.add_constant(f"{name}/zero", np.zeros(len(scales), kind)))
    return graph.add("DequantizeLinear", inputs, name, axis=axis)
