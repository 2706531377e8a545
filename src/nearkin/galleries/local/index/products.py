"""Products of int8 matrices. NumPy has no fast ones, so they go through onnxruntime."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_UINT8, _INT8, _INT32 = 2, 3, 6  # ONNX's numbers for the types


def products(left: NDArray[np.uint8], right: NDArray[np.int8]) -> NDArray[np.int32]:
    """(m, d) @ (..., d, n). `left` must be under 128: AVX2 adds pairs of products in 16 bits."""
    result: NDArray[np.int32] = _session().run(["c"], {"a": left, "b": right})[0]
    return result


@cache
def _session() -> Any:
    import onnxruntime  # a small gallery never needs it

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a pool of threads would not survive a fork
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(_model(), options, ["CPUExecutionProvider"])


def _model() -> bytes:
    """`c = MatMulInteger(a, b)` as an ONNX file, which nearkin-runtime has no library to write."""

    def tensor(name: bytes, kind: int) -> bytes:
        return _message((1, name), (2, _message((1, _message((1, kind))))))

    node = _message((1, b"a"), (1, b"b"), (2, b"c"), (4, b"MatMulInteger"))
    inputs = (11, tensor(b"a", _UINT8)), (11, tensor(b"b", _INT8))
    graph = _message((1, node), (2, b"products"), *inputs, (12, tensor(b"c", _INT32)))
    ir_version, opset = 8, _message((2, 13))
    return _message((1, ir_version), (7, graph), (8, opset))


def _message(*fields: tuple[int, int | bytes]) -> bytes:
    """Protocol buffers' encoding of numbered fields, for numbers and lengths under 128."""
    return b"".join(
        bytes(
            [number << 3, value]
            if isinstance(value, int)
            else [number << 3 | 2, len(value), *value]
        )
        for number, value in fields
    )
