"""From an embedder to an ONNX graph that takes uint8 images."""

import copy
import warnings
from collections.abc import Callable, Sequence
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

Prepare = Callable[[Tensor], Tensor]

_OPSET = 21  # the first with 4-bit integers
_EXPORTERS = ("torch.onnx", "onnxscript", "onnx_ir")  # they warn about their own internals


class _WithOpenWeights(nn.Module):
    def __init__(self, module: nn.Module, names: Sequence[str], prepare: Prepare) -> None:
        super().__init__()
        self.module = module
        self._names = names
        self._prepare = prepare

    def forward(self, inputs: Tensor, weights: list[Tensor]) -> Any:
        given = dict(zip(self._names, weights, strict=True))
        return torch.func.functional_call(self.module, given, self._prepare(inputs))


def trace(embedder: Embedder, open_weights: Sequence[str] = ()) -> Graph:
    check_fits(embedder)
    name = embedder.spec.backbone
    log.info(f"Tracing the {'compressed' if open_weights else 'float32'} {name} for ONNX.")
    plain = copy.deepcopy(embedder).cpu().to(memory_format=torch.contiguous_format)
    images = torch.zeros(2, *embedder.spec.size, 3, dtype=torch.uint8)
    return open_graph(plain, name, images, open_weights, OUTPUT, as_float)


def open_graph(
    module: nn.Module,
    name: str,
    batch: Tensor,
    open_weights: Sequence[str],
    output: str,
    prepare: Prepare = lambda batch: batch,
) -> Graph:
    """The named weights become inputs, so that the exporter folds nothing into them."""
    weights = [module.get_parameter(each).detach().clone() for each in open_weights]
    return traced_graph(
        _WithOpenWeights(module, open_weights, prepare),
        name,
        (batch, weights),
        input_names=[INPUT, *open_weights],
        output_names=[output],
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
