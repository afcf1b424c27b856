"""What flows where in a graph: which tensors are constant, and who really reads each one."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import onnx

from bridge.arrays import Array
from bridge.checks.graph.skeleton import SMALL
from bridge.checks.graph.view import NOWHERE, Graph, Node, to_array
from bridge.runtimes.operators import RANDOM

# Operators that pick or rearrange the numbers of their first input and change none.
MOVES = frozenset({"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Gather"})
ACTIVATIONS = frozenset(
    {"Relu", "LeakyRelu", "Elu", "Selu", "Tanh", "Sigmoid", "Softplus", "Clip", "Exp", "Abs", "Neg"}
)
FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)
INTEGERS = (onnx.TensorProto.INT64, onnx.TensorProto.INT32, onnx.TensorProto.INT8, onnx.TensorProto.UINT8)


class Flow(Graph):
    """Each analysis is made when a rule first asks for it, so a portable graph pays for almost none."""

    @cached_property
    def ordered(self) -> list[Node]:
        """The nodes that can be computed, each after its inputs. Unity's importers sort them too."""
        known = {"", *self.inputs, *self.initializers}
        waiting: dict[str, list[Node]] = defaultdict(list)
        ordered, pending = [], self.nodes[::-1]
        while pending:
            node = pending.pop()
            missing = next((name for name in node.inputs if name not in known), None)
            if missing is not None:
                waiting[missing].append(node)
                continue
            ordered.append(node)
            known.update(node.outputs)
            for name in node.outputs:
                pending += waiting.pop(name, ())
        return ordered

    @cached_property
    def live(self) -> list[Node]:
        """Those of the ordered nodes that some output needs."""
        needed, live = set(self.outputs), []
        for node in reversed(self.ordered):
            if needed.intersection(node.outputs):
                needed.update(filter(None, node.inputs))
                live.append(node)
        return live[::-1]

    def each(self, *operators: str) -> list[Node]:
        return [node for node in self.live if node.op in operators]

    def spread(self, seeds: set[str], passes: Callable[[Node], bool]) -> set[str]:
        """`seeds`, and everything computed from them by nodes that `passes` lets through."""
        reached = set(seeds)
        for node in self.ordered:
            if not reached.isdisjoint(node.inputs) and passes(node):
                reached.update(filter(None, node.outputs))
        return reached

    @cached_property
    def observed(self) -> set[str]:
        """The tensors that depend on the numbers in an input, not just on its shape."""
        return self.spread(set(self.inputs), lambda node: node.op not in ("Shape", "Size"))

    @cached_property
    def varying(self) -> set[str]:
        """The tensors that depend on an input in any way, or on chance."""
        return self.spread({*self.inputs, *(node.output for node in self.each(*RANDOM))}, lambda node: True)

    def is_constant(self, name: str) -> bool:
        return bool(name) and name not in self.varying

    def is_copy(self, node: Node) -> bool:
        """Whether a node hands its input on unchanged, so that the optimizers remove it."""
        if node.op == "Cast":
            return any(
                self.dtype(node.input(0)) in kind and node.attrs.get("to") in kind for kind in (FLOATS, INTEGERS)
            )
        return node.op in ("Identity", "Dropout") or (node.op == "Concat" and len(node.inputs) == 1)

    @cached_property
    def _sources(self) -> dict[str, str]:
        sources: dict[str, str] = {}
        for node in filter(self.is_copy, self.ordered):
            sources[node.output] = sources.get(node.input(0), node.input(0))
        return sources

    def source(self, name: str) -> str:
        """The tensor that `name` is a plain copy of, or itself."""
        return self._sources.get(name, name)

    def origin(self, name: str) -> Node:
        """The node that computes a tensor, looking through plain copies."""
        return self.maker(self.source(name))

    @cached_property
    def _readers(self) -> dict[str, list[Node]]:
        readers = defaultdict(list)
        for node in self.live:
            if not self.is_copy(node) or node.output in self.outputs:
                for name in dict.fromkeys(map(self.source, node.inputs)):
                    readers[name].append(node)
        return readers

    def readers(self, name: str) -> list[Node]:
        """The nodes that read a tensor once plain copies are gone. A copy that makes an output stays."""
        return self._readers.get(name, [])

    def ends(self, name: str, passes: Callable[[Node, str], bool]) -> Iterator[tuple[Node, str]]:
        """Where a tensor ends up, and under which name, after the nodes that pass it on. An output ends NOWHERE."""
        pending, seen = [name], {name}
        while pending:
            name = pending.pop()
            if name in self.outputs:
                yield NOWHERE, name
            for node in self.users(name):
                if self.is_copy(node) or passes(node, name):
                    pending += [output for output in node.outputs if output and output not in seen]
                    seen.update(node.outputs)
                else:
                    yield node, name

    def tensor(self, name: str) -> onnx.TensorProto | None:
        """The initializer or Constant that `name` is, or is a plain copy of."""
        node = self.origin(name)
        tensor = node.attrs.get("value") if node.op == "Constant" else self.initializers.get(self.source(name))
        return tensor if isinstance(tensor, onnx.TensorProto) else None

    def value(self, name: str) -> Array | None:
        tensor = self.tensor(name)
        return None if tensor is None else to_array(tensor)

    def small_value(self, name: str) -> Array | None:
        """`value`, unless that would copy a weight."""
        return self.value(name) if (self.size(name) or SMALL + 1) <= SMALL else None

    def is_all(self, name: str, number: float) -> bool:
        value = self.value(name)
        return value is not None and bool(np.all(value == number))

    def integers(self, node: Node, attribute: str, index: int) -> list[int] | None:
        """A list that old opsets give as an attribute and newer ones as an input. None if absent or computed."""
        if attribute in node.attrs:
            return list(node.attrs[attribute])
        value = self.value(node.input(index))
        return None if value is None else [int(number) for number in value.ravel()]

    def operands(self, node: Node) -> tuple[str, str] | None:
        """The varying and the constant operand of a node that has one of each."""
        if len(node.inputs) != 2 or self.is_constant(node.input(0)) == self.is_constant(node.input(1)):
            return None
        first, second = node.inputs
        return (second, first) if self.is_constant(first) else (first, second)
