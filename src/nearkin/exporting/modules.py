"""Any module as an ONNX graph, with the integers that the stand-alone steps have given it."""

import copy

import onnx
import torch
from torch import Tensor, nn

from nearkin.compression.layers import compressed_layers, make_plain
from nearkin.exporting.int8_graph import int8_model
from nearkin.exporting.int8_weights import IntegerLayer
from nearkin.exporting.tracing import open_graph

_OUTPUT = "output"


def module_graph(module: nn.Module, inputs: Tensor) -> onnx.ModelProto:
    """`inputs` set the ranges of the activations that training did not round."""
    is_one_layer = "" in compressed_layers(module)  # which needs a name
    plain = copy.deepcopy(nn.Sequential(module) if is_one_layer else module)
    plain.cpu().to(memory_format=torch.contiguous_format)
    layers = IntegerLayer.all_of(plain)
    make_plain(plain)
    names = [f"{name}.weight" for name in layers]
    inputs = inputs.detach().cpu()
    pair = inputs[[0, -1]]  # a batch of one would be traced as a fixed size
    graph = open_graph(plain, type(module).__name__, pair, names, _OUTPUT)
    return int8_model(graph, layers, inputs.numpy()) if layers else graph.model()
