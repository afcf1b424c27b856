"""The look-ups that the rules share. Nothing here raises on a malformed graph or copies a weight."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import helper, numpy_helper

from bridge.arrays import Array
from bridge.checks.graph.skeleton import infer

# A size, the name of a dynamic axis, or None where neither is known.
Shape = tuple[int | str | None, ...]


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: dict[str, Any]
    domain: str = ""

    def input(self, index: int) -> str:
        """The name of an input, or "" where it is left out."""
        return self.inputs[index] if index < len(self.inputs) else ""

    @property
    def output(self) -> str:
        return self.outputs[0] if self.outputs else ""

    def __str__(self) -> str:
        return f"{self.op} {self.name or self.output!r}"


NOWHERE = Node("", "", (), (), {})


def _attribute(attribute: onnx.AttributeProto) -> Any:
    try:
        value = helper.get_attribute_value(attribute)
    except ValueError:
        return None
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _node(node: onnx.NodeProto) -> Node:
    attrs = {attribute.name: _attribute(attribute) for attribute in node.attribute}
    return Node(node.op_type, node.name, tuple(node.input), tuple(node.output), attrs, node.domain)


def to_array(tensor: onnx.TensorProto) -> Array | None:
    """None where the numbers are in another file, or do not match the declared type and shape."""
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        return None
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError):
        return None


class Graph:
    """A model's main graph, with whatever ONNX can infer about its tensors."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)
        self.nodes = [_node(node) for node in model.graph.node]
        self.initializers = {tensor.name: tensor for tensor in model.graph.initializer}
        self.inputs = [value.name for value in model.graph.input if value.name not in self.initializers]
        self.outputs = [value.name for value in model.graph.output]
        self._makers = {name: node for node in self.nodes for name in node.outputs if name}
        self._users: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for name in node.inputs:
                self._users[name].append(node)
        values, self.complaint = infer(model)
        self._types = {value.name: value.type.tensor_type for value in reversed(values)}

    def maker(self, name: str) -> Node:
        """The node that computes a tensor; a node with no operator for inputs and initializers."""
        return self._makers.get(name, NOWHERE)

    def users(self, name: str) -> list[Node]:
        return self._users.get(name, [])

    def shape(self, name: str) -> Shape | None:
        if name in self.initializers:
            return tuple(self.initializers[name].dims)
        if name not in self._types or not self._types[name].HasField("shape"):
            return None
        dims = self._types[name].shape.dim
        return tuple(dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in dims)

    def rank(self, name: str) -> int | None:
        shape = self.shape(name)
        return None if shape is None else len(shape)

    def dims(self, name: str) -> tuple[int, ...]:
        """The shape with 0 for each size that is not fixed; empty where the rank is not known either."""
        return tuple(size if isinstance(size, int) else 0 for size in self.shape(name) or ())

    def size(self, name: str) -> int | None:
        """The number of elements, where it is fixed."""
        return None if self.shape(name) is None else math.prod(self.dims(name)) or None

    def dtype(self, name: str) -> int:
        if name in self.initializers:
            return self.initializers[name].data_type
        return self._types[name].elem_type if name in self._types else onnx.TensorProto.UNDEFINED
