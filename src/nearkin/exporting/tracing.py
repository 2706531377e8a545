"""From an embedder to an ONNX graph that takes uint8 images."""

import copy
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nearkin.data.transforms.augment import as_float
from nearkin.errors import NearkinError
from nearkin.exporting.graph import Graph
from nearkin.exporting.onnx_file import check_fits
from nearkin.models.embedder import Embedder
from nearkin.models.onnx_format import INPUT, OUTPUT
from nearkin.progress import errors_only, log

_OPSET = 21  # the first with 4-bit integers
_EXPORTERS = ("torch.onnx", "onnxscript", "onnx_ir")  # they warn about their own internals


class _FromPixels(nn.Module):
    def __init__(self, embedder: Embedder, open_weights: Sequence[str]) -> None:
        super().__init__()
        self.embedder, self._open_weights = embedder, open_weights

    def forward(self, images: Tensor, weights: list[Tensor]) -> Tensor:
        given = dict(zip(self._open_weights, weights, strict=True))
        vectors: Tensor = torch.func.functional_call(self.embedder, given, as_float(images))
        return vectors


def trace(embedder: Embedder, open_weights: Sequence[str] = ()) -> Graph:
    """The named weights become inputs, so that the exporter folds nothing into them."""
    check_fits(embedder)
    kind = "compressed" if open_weights else "float32"
    log.info(f"Tracing the {kind} {embedder.spec.backbone} for ONNX.")
    plain = copy.deepcopy(embedder).cpu().to(memory_format=torch.contiguous_format)
    images = torch.zeros(2, *embedder.spec.size, 3, dtype=torch.uint8)
    weights = [plain.get_parameter(name).detach().clone() for name in open_weights]
    return traced_graph(
        _FromPixels(plain, open_weights),
        embedder.spec.backbone,
        (images, weights),
        input_names=[INPUT, *open_weights],
        output_names=[OUTPUT],
        dynamic_shapes=({0: torch.export.Dim("batch")}, [None] * len(weights)),
    )


def traced_graph(module: nn.Module, name: str, inputs: tuple[Any, ...], **options: Any) -> Graph:
    """`options` go to PyTorch's exporter, and an error calls the module `name`."""
    try:
        with errors_only(*_EXPORTERS), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module.eval(), inputs, opset_version=_OPSET, dynamo=True, verbose=False, **options
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise NearkinError(f"PyTorch cannot export {name}: {cause}") from error
    assert program is not None
    return Graph(program.model_proto)


def float_twin(traced: Graph, embedder: Embedder) -> Graph:
    """A graph that was traced with open weights, with those filled in. It saves a second trace."""
    twin = copy.deepcopy(traced)
    for name in traced.inputs[1:]:
        twin.add_constant(name, embedder.get_parameter(name).detach().cpu().numpy())
    return twin
