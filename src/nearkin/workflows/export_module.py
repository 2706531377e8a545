"""Write a user's own module as an ONNX file."""

from typing import Any

import torch
from torch import Tensor, nn

from nearkin.compression.observing import evaluating
from nearkin.embedding.onnx_encoder import open_session
from nearkin.errors import require
from nearkin.exporting.inspection import read_layers
from nearkin.exporting.modules import module_graph
from nearkin.exporting.onnx_file import onnx_path, save_onnx
from nearkin.files import PathLike
from nearkin.models.onnx_format import INPUT
from nearkin.progress import log
from nearkin.records import as_dict

_MOST_ERROR = 0.1  # rounding the results of a few layers gives about 0.02


def export_module(module: nn.Module, inputs: Tensor, out: PathLike) -> dict[str, Any]:
    """Write any module as ONNX. Layers that `quantize` has prepared are stored and run as integers.

    Args:
        module: it takes one tensor and returns one, each with the batch first. It is not changed.
        inputs: a typical batch. It sets the ranges that `quantize` did not, and checks the file.
        out: the `.onnx` file. Its input is called `images`, and its output `output`.

    Returns:
        The file's `bytes`; its relative `error` against the module on `inputs`; and its integer
        `layers`, each with the `values` and `zeros` that were read back from it.
    """
    path = onnx_path(out)
    require(isinstance(module, nn.Module), "module must be a torch.nn.Module.")
    require(
        isinstance(inputs, Tensor) and inputs.ndim > 0 and len(inputs) > 0,
        "inputs must be one tensor that holds a batch.",
    )
    with torch.no_grad(), evaluating(module):
        expected = module(inputs)
    require(isinstance(expected, Tensor), "The module must return one tensor.")
    content = module_graph(module, inputs).SerializeToString()
    found = open_session(content).run(None, {INPUT: inputs.numpy(force=True)})[0]
    expected = expected.double().cpu()
    error = float((torch.from_numpy(found) - expected).norm() / expected.norm().clamp_min(1e-30))
    if not error <= _MOST_ERROR:
        log.warning(
            f"The outputs of {out} differ from the module's by {error:.0%}. An x86 CPU without "
            "VNNI needs quantize(weight_bits=7)."
        )
    save_onnx(path, content)
    layers = [as_dict(layer) for layer in read_layers(content)]
    return {"out": str(path), "bytes": len(content), "error": error, "layers": layers}
