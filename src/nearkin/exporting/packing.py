"""Storing a layer's int8 weights in few bytes, with standard operators that unpack them.

A runtime folds those operators when it opens the file, so they cost nothing for each image.
"""

import math
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from nearkin.exporting.graph import Graph

_PACKED_VALUES = 16
_MOST_FOR_DIGITS = 6  # three such indices fit in a byte
_DIGIT_NODES = 500  # about the bytes of the operators that unpack them
_MAP_NODES = 1200  # and of those that spread the weights over a map


def stored_bytes(weights: int, values: int, zeros: int) -> int:
    """Of a layer with one codebook of `values`; 0 for none. `zeros` counts its zero weights."""
    if not 0 < values <= _PACKED_VALUES:
        return weights
    return min(_index_bytes(weights, values), _sparse_bytes(weights, values, zeros))


def _index_bytes(count: int, values: int) -> int:
    halves = math.ceil(count / 2)
    if values > _MOST_FOR_DIGITS:
        return halves
    return min(halves, math.ceil(count / _digits_a_byte(values)) + _DIGIT_NODES)


def _sparse_bytes(weights: int, values: int, zeros: int) -> int:
    others = _index_bytes(weights - zeros, values - 1 if zeros else values)
    return math.ceil(weights / 8) + _MAP_NODES + others


def _digits_a_byte(base: int) -> int:
    return max(count for count in range(1, 9) if base**count <= 256)


def store_integers(graph: Graph, name: str, integers: NDArray[np.int8], axis: int) -> str:
    """In the smallest form that fits them. `axis` is that of the output channels."""
    output = f"{name}/int8"
    codebook, indices = _indexed(integers)
    if len(codebook) > _PACKED_VALUES:
        return _store_by_channel(graph, name, integers, axis)
    zeros = integers.size - int(np.count_nonzero(integers))
    sparse = _sparse_bytes(integers.size, len(codebook), zeros)
    if zeros < integers.size and sparse < _index_bytes(integers.size, len(codebook)):
        return _store_sparse(graph, name, integers)
    return _store_indexed(graph, name, codebook, indices, output)


def _indexed(integers: NDArray[np.int8]) -> tuple[NDArray[np.int8], NDArray[np.uint8]]:
    """As `np.unique` with its inverse, but without sorting."""
    places = integers.view(np.uint8)
    used = np.flatnonzero(np.bincount(places.ravel(), minlength=256))
    numbers = np.zeros(256, np.uint8)
    numbers[used] = np.arange(len(used))
    return used.astype(np.uint8).view(np.int8), numbers[places]


def _store_indexed(
    graph: Graph, name: str, codebook: NDArray[np.int8], indices: NDArray[np.uint8], output: str
) -> str:
    table = graph.add_constant(f"{name}/codebook", codebook)
    return graph.add("Gather", [table, _store_indices(graph, name, indices, len(codebook))], output)


def _store_sparse(graph: Graph, name: str, integers: NDArray[np.int8]) -> str:
    """One bit says whether a weight is zero, and only the others have an index."""
    flat = integers.ravel()
    is_used = flat != 0
    others = _store_indexed(graph, name, *_indexed(flat[is_used]), f"{name}/others")
    zero = graph.add_constant("int8/zero", np.zeros(1, np.int8))
    table = graph.add("Concat", [zero, others], f"{name}/table", axis=0)
    bits = _store_digits(graph, f"{name}/map", is_used.astype(np.uint8), 2)
    counts = graph.add("CumSum", [bits, graph.add_constant("axis/0", np.array(0))], f"{name}/count")
    places = graph.add("Mul", [counts, bits], f"{name}/place")
    weights = graph.add("Gather", [table, places], f"{name}/flat")
    return _reshaped(graph, weights, integers.shape, f"{name}/int8")


def _store_by_channel(graph: Graph, name: str, integers: NDArray[np.int8], axis: int) -> str:
    """As indices into each channel's codebook, if they fit; else as they are."""
    output = f"{name}/int8"
    rows = np.moveaxis(integers, axis, 0).reshape(integers.shape[axis], -1)
    by_row = [_indexed(row) for row in rows]
    most = max(len(values) for values, _ in by_row)
    if most > _PACKED_VALUES or rows.shape[1] <= 2 * most:  # or the codebooks outweigh the saving
        return graph.add_constant(output, np.ascontiguousarray(integers))
    codebooks = np.stack([np.resize(values, most) for values, _ in by_row], axis)
    inputs = [
        graph.add_constant(f"{name}/codebook", codebooks),
        _store_indices(graph, name, np.stack([places for _, places in by_row], axis), most),
    ]
    flat = graph.add("GatherElements", inputs, f"{name}/rows", axis=1 - axis)
    return _reshaped(graph, flat, integers.shape, output)


def _store_indices(graph: Graph, name: str, indices: NDArray[np.uint8], values: int) -> str:
    output = f"{name}/indices"
    if _index_bytes(indices.size, values) < math.ceil(indices.size / 2):
        digits = _store_digits(graph, name, indices.ravel(), max(2, values))
        return _reshaped(graph, digits, indices.shape, output)
    stored = graph.add_constant(f"{name}/uint4", indices.astype(ml_dtypes.uint4))
    return graph.add("Cast", [stored], output, to=TensorProto.INT32)


def _store_digits(graph: Graph, name: str, digits: NDArray[np.uint8], base: int) -> str:
    """Each byte is a number in `base`, with its lowest digit first."""
    powers = base ** np.arange(_digits_a_byte(base), dtype=np.int32)
    padded = np.pad(digits, (0, -len(digits) % len(powers))).reshape(-1, len(powers))
    packed = graph.add_constant(f"{name}/uint8", (padded @ powers).astype(np.uint8)[:, None])
    whole = graph.add("Cast", [packed], f"{name}/int32", to=TensorProto.INT32)
    divisors = graph.add_constant(f"powers/{base}", powers)
    shifted = graph.add("Div", [whole, divisors], f"{name}/div")
    modulus = graph.add_constant(f"base/{base}", np.array(base, np.int32))
    flat = _reshaped(
        graph, graph.add("Mod", [shifted, modulus], f"{name}/mod"), (-1,), f"{name}/1d"
    )
    if padded.size == len(digits):
        return flat
    ends = [_numbers(graph, [end]) for end in (0, len(digits))]
    return graph.add("Slice", [flat, *ends], f"{name}/cut")


def _reshaped(graph: Graph, source: str, shape: tuple[int, ...], output: str) -> str:
    return graph.add("Reshape", [source, _numbers(graph, shape)], output)


def _numbers(graph: Graph, values: Any) -> str:
    """Named by its values, so that layers share it."""
    return graph.add_constant(f"int64/{','.join(map(str, values))}", np.array(values, np.int64))
