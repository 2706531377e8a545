"""Any module as an ONNX graph, with the integers that the stand-alone steps have given it."""

import copy
from collections.abc import Sequence
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from nearkin.compression.layers import compressed_layers, make_plain
from nearkin.exporting.int8_graph import int8_model
from nearkin.exporting.int8_weights import IntegerLayer
from nearkin.exporting.tracing import traced_graph
from nearkin.models.onnx_format import INPUT

_OUTPUT = "output"


class _WithOpenWeights(nn.Module):
    def __init__(self, module: nn.Module, names: Sequence[str]) -> None:
        super().__init__()
        self.module = module
        self._names = names

    def forward(self, inputs: Tensor, weights: list[Tensor]) -> Any:
        given = dict(zip(self._names, weights, strict=True))
        return torch.func.functional_call(self.module, given, inputs)


def module_graph(module: nn.Module, inputs: Tensor) -> onnx.ModelProto:
    """`inputs` set the ranges of the activations that training did not round."""
    is_one_layer = "" in compressed_layers(module)  # which needs a name
    plain = copy.deepcopy(nn.Sequential(module) if is_one_layer else module)
    plain.cpu().to(memory_format=torch.contiguous_format)
    layers = IntegerLayer.all_of(plain)
    make_plain(plain)
    names = [f"{name}.weight" for name in layers]
    weights = [plain.get_parameter(name).detach().clone() for name in names]
    inputs = inputs.detach().cpu()
    graph = traced_graph(
        _WithOpenWeights(plain, names),
        type(module).__name__,
        (inputs[[0, -1]], weights),  # a batch of one would be traced as a fixed size
        input_names=[INPUT, *names],
        output_names=[_OUTPUT],
        dynamic_shapes=({0: torch.export.Dim("batch")}, [None] * len(weights)),
    )
    return int8_model(graph, layers, inputs.numpy()) if layers else graph.model()
