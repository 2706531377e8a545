"""An ONNX graph that can be edited in any order."""

from graphlib import TopologicalSorter
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper


class Graph:
    """`nodes` maps each node's first output to it. `model` sorts them and drops what is unused."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._source = model
        self.nodes = {node.output[0]: node for node in model.graph.node}
        self.inputs = [each.name for each in model.graph.input]
        self._constants = {tensor.name: tensor for tensor in model.graph.initializer}

    def constant(self, name: str) -> NDArray[Any] | None:
        return numpy_helper.to_array(self._constants[name]) if name in self._constants else None

    def add_constant(self, name: str, values: NDArray[Any]) -> str:
        self._constants[name] = numpy_helper.from_array(values, name)
        return name

    def add(self, operator: str, inputs: list[str], output: str, **attributes: Any) -> str:
        """Add a node, or replace the one with this output."""
        self.nodes[output] = helper.make_node(operator, inputs, [output], **attributes)
        return output

    def consumers(self, name: str) -> list[NodeProto]:
        return [node for node in self.nodes.values() if name in _reads(node)]

    def only_consumer(self, name: str, *operators: str) -> NodeProto | None:
        """The one node that reads a value, if it is one of these operators."""
        found = self.consumers(name)
        return found[0] if len(found) == 1 and found[0].op_type in operators else None

    def rename_output(self, node: NodeProto, name: str) -> None:
        """Any node that had this output is replaced."""
        del self.nodes[node.output[0]]
        node.output[0] = name
        self.nodes[name] = node

    def in_order(self, outputs: list[str] | None = None) -> list[NodeProto]:
        """The nodes that some outputs need, by default the graph's, each after its inputs."""
        makers = {name: key for key, node in self.nodes.items() for name in node.output}
        needs: dict[str, list[str]] = {}
        pending = [makers[name] for name in outputs or [o.name for o in self._source.graph.output]]
        while pending:
            if (key := pending.pop()) not in needs:
                needs[key] = [makers[name] for name in _reads(self.nodes[key]) if name in makers]
                pending += needs[key]
        return [self.nodes[key] for key in TopologicalSorter(needs).static_order()]

    def model(self, outputs: list[str] | None = None) -> onnx.ModelProto:
        """A bare model, without the exporter's notes: those hold local paths."""
        source, nodes = self._source, self.in_order(outputs)
        used = {name for node in nodes for name in _reads(node)}
        graph = helper.make_graph(
            nodes,
            "nearkin",
            source.graph.input[:1],
            [helper.make_empty_tensor_value_info(name) for name in outputs or ()]
            or source.graph.output,
            [tensor for name, tensor in self._constants.items() if name in used],
        )
        parts: list[Any] = [*graph.node, *graph.input, *graph.output, *graph.initializer]
        for part in parts:
            part.ClearField("doc_string")
            part.ClearField("metadata_props")
        standard = [entry for entry in source.opset_import if not entry.domain]
        return helper.make_model(
            graph, opset_imports=standard, ir_version=source.ir_version, producer_name="nearkin"
        )


def _reads(node: NodeProto) -> list[str]:
    """The body of a `Loop` or an `If` reads outer values that its node does not list."""
    inner = (each for body in node.attribute for each in body.g.node)
    return [*node.input, *(name for each in inner for name in _reads(each))]


def attribute(node: NodeProto, name: str, default: Any) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)
