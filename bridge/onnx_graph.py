"""An index of an ONNX graph: which node produces and consumes each tensor, and what depends on what.

Nothing here raises on a malformed graph or copies a weight.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import onnx
from onnx import helper, numpy_helper

from bridge.arrays import Array
from bridge.runtimes.operators import RANDOM


class Node:
    """A node of a graph, with its names as Python values. Two nodes are equal only if they are the same node."""

    def __init__(self, proto: onnx.NodeProto) -> None:
        self.proto = proto
        self.op: str = proto.op_type
        self.inputs: tuple[str, ...] = tuple(proto.input)
        self.outputs: tuple[str, ...] = tuple(proto.output)
        self.output = self.outputs[0] if self.outputs else ""

    def input(self, index: int) -> str:
        """The name of an input, or "" where it is left out."""
        return self.inputs[index] if index < len(self.inputs) else ""

    @cached_property
    def attrs(self) -> dict[str, Any]:
        """The attributes by name. One that cannot be read is None."""
        return {attribute.name: _attribute_value(attribute) for attribute in self.proto.attribute}

    def __str__(self) -> str:
        return f"{self.op} {self.proto.name or self.output!r}"


# Stands for the producer of an input or initializer, so that callers can ask for `.op` without testing for None.
NO_NODE = Node(onnx.NodeProto())

NodeFilter = Callable[[Node], bool]


class GraphIndex:
    """Look-ups in one graph, without its subgraphs. Make a new index after changing the graph."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes = [Node(node) for node in graph.node]
        self.initializers = {tensor.name: tensor for tensor in graph.initializer}
        self.inputs = [value.name for value in graph.input if value.name not in self.initializers]
        self.outputs = [value.name for value in graph.output]
        self.producers: dict[str, Node] = {}
        self._consumers: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for name in node.inputs:
                self._consumers[name].append(node)
            for name in node.outputs:
                if name:
                    self.producers[name] = node

    def producer(self, name: str) -> Node:
        """The node that computes a tensor, or `NO_NODE`."""
        return self.producers.get(name, NO_NODE)

    def consumers(self, name: str) -> list[Node]:
        """The nodes that read a tensor, each once for every time that it does."""
        return self._consumers.get(name, [])

    def before_identities(self, name: str) -> str:
        """The tensor that `name` is a copy of through any Identity nodes, or itself."""
        for _ in self.nodes:  # A damaged graph may hold a circle of them.
            if name in self.initializers or self.producer(name).op != "Identity":
                break
            name = self.producer(name).input(0)
        return name

    @cached_property
    def sorted_nodes(self) -> list[Node]:
        """The nodes that can be computed, each after its inputs. Unity's importers sort them too."""
        known = {"", *self.inputs, *self.initializers}
        waiting_for: dict[str, list[Node]] = defaultdict(list)
        result = []
        pending = self.nodes[::-1]
        while pending:
            node = pending.pop()
            missing = [name for name in node.inputs if name not in known]
            if missing:
                waiting_for[missing[0]].append(node)
                continue
            result.append(node)
            known.update(node.outputs)
            for name in node.outputs:
                pending += waiting_for.pop(name, [])
        return result

    @cached_property
    def live_nodes(self) -> list[Node]:
        """Those of the sorted nodes that some output needs."""
        needed = self.upstream(self.outputs)
        return [node for node in self.sorted_nodes if not needed.isdisjoint(node.outputs)]

    def find(self, *operators: str) -> list[Node]:
        """The live nodes with one of these operators."""
        return [node for node in self.live_nodes if node.op in operators]

    def upstream(self, names: Iterable[str], through: NodeFilter | None = None) -> set[str]:
        """`names` and the tensors that they are computed from, going only `through` the nodes that it accepts."""

        def inputs_behind(name: str) -> Iterator[str]:
            node = self.producer(name)
            if through is None or through(node):
                yield from node.inputs

        return _reachable(names, inputs_behind)

    def downstream(self, names: Iterable[str], through: NodeFilter | None = None) -> set[str]:
        """`names` and the tensors that are computed from them, going only `through` the nodes that it accepts."""

        def outputs_after(name: str) -> Iterator[str]:
            for node in self.consumers(name):
                if through is None or through(node):
                    yield from node.outputs

        return _reachable(names, outputs_after)

    @cached_property
    def random_tensors(self) -> set[str]:
        """The tensors whose values depend on a random operator."""
        draws = [node.output for node in self.nodes if node.op in RANDOM]
        return self.downstream(draws, through=reads_values)


def reads_values(node: Node) -> bool:
    """Whether a node reads the numbers in its input, and not only its shape."""
    return node.op not in ("Shape", "Size")


def to_array(tensor: onnx.TensorProto) -> Array | None:
    """A tensor's values. None where they are in another file, or do not match the declared type and shape."""
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        return None
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError, IndexError, OverflowError):
        return None


def _reachable(names: Iterable[str], neighbors: Callable[[str], Iterable[str]]) -> set[str]:
    """`names`, their neighbors, the neighbors of those, and so on."""
    reached: set[str] = set()
    pending = list(names)
    while pending:
        name = pending.pop()
        if name and name not in reached:
            reached.add(name)
            pending += neighbors(name)
    return reached


def _attribute_value(attribute: onnx.AttributeProto) -> Any:
    try:
        value = helper.get_attribute_value(attribute)
    except ValueError:
        return None
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value
