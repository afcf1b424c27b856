"""What the graph rules need to know beyond the index: shapes, types, constants, and copies that Unity removes."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import onnx

from bridge.arrays import Array
from bridge.checks.graph.inference import SMALL, infer_types
from bridge.checks.graph.measuring import run_with_every_tensor
from bridge.onnx_graph import NO_NODE, GraphIndex, Node, reads_values, to_array
from bridge.runtimes.operators import RANDOM

# For each axis: a size, the name of a dynamic axis, or None where neither is known.
SymbolicShape = tuple[int | str | None, ...]

# Operators that pick or rearrange the numbers of their first input and change none.
MOVES = frozenset({"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Gather"})
ACTIVATIONS = frozenset(
    {"Relu", "LeakyRelu", "Elu", "Selu", "Tanh", "Sigmoid", "Softplus", "Clip", "Exp", "Abs", "Neg"}
)
FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)
INTEGERS = (onnx.TensorProto.INT64, onnx.TensorProto.INT32, onnx.TensorProto.INT8, onnx.TensorProto.UINT8)


def operation_key(node: Node) -> tuple[str, str]:
    """Equal for two nodes that have the same operator and attributes."""
    return node.op, repr(sorted(node.attrs.items()))


class GraphAnalysis(GraphIndex):
    """A model's main graph. Each analysis is made when a rule first asks, so a portable graph pays for almost none.

    `invalid` is what ONNX's own checker says against the model, or "".
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__(model.graph)
        self.model = model
        opsets = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
        self.opset = opsets[0] if opsets else 0
        values, self.invalid = infer_types(model)
        self._types = {value.name: value.type.tensor_type for value in reversed(values)}
        self._shapes: dict[str, SymbolicShape | None] = {}
        self._dtypes = {name: tensor_type.elem_type for name, tensor_type in self._types.items()}

    def measure_shapes(self) -> bool:
        """Run the graph, and take each tensor's real shape and type for the inferred ones. False if it does not run."""
        runs = run_with_every_tensor(self.model, self)
        if not runs:
            return False
        for_one, for_several = runs
        if any(array.ndim != for_several[name].ndim for name, array in for_one.items()):
            return False
        for name, array in for_one.items():
            sizes = zip(array.shape, for_several[name].shape, strict=True)
            self._shapes[name] = tuple(one if one == other else "batch" for one, other in sizes)
            self._dtypes[name] = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        return True

    def shape(self, name: str) -> SymbolicShape | None:
        """A tensor's shape, or None where not even its rank is known."""
        if name not in self._shapes:
            self._shapes[name] = self._read_shape(name)
        return self._shapes[name]

    def _read_shape(self, name: str) -> SymbolicShape | None:
        if name in self.initializers:
            return tuple(self.initializers[name].dims)
        if name not in self._types or not self._types[name].HasField("shape"):
            return None
        sizes: list[int | str | None] = []
        for dim in self._types[name].shape.dim:
            if dim.HasField("dim_value"):
                sizes.append(dim.dim_value)
            else:
                sizes.append(dim.dim_param or None)
        return tuple(sizes)

    def rank(self, name: str) -> int | None:
        """The number of axes, where it is known."""
        shape = self.shape(name)
        return None if shape is None else len(shape)

    def width(self, name: str) -> int:
        """The size of the last axis, or 0 where there is none or it is not fixed."""
        dims = self.dims(name)
        return dims[-1] if dims else 0

    def dims(self, name: str) -> tuple[int, ...]:
        """The shape with 0 for each size that is not fixed; empty where the rank is not known either."""
        return tuple(size if isinstance(size, int) else 0 for size in self.shape(name) or ())

    def size(self, name: str) -> int | None:
        """The number of elements, where it is fixed."""
        if self.shape(name) is None:
            return None
        return math.prod(self.dims(name)) or None

    def is_empty(self, name: str) -> bool:
        """Whether a tensor has an axis of size 0."""
        return 0 in (self.shape(name) or ())

    def dtype(self, name: str) -> int:
        """The element type, as a `TensorProto` constant."""
        if name in self.initializers:
            return self.initializers[name].data_type
        return self._dtypes.get(name, onnx.TensorProto.UNDEFINED)

    @cached_property
    def has_conv(self) -> bool:
        """Whether the graph has a convolution, which changes how Barracuda imports the rest of it."""
        return any(node.op in ("Conv", "ConvTranspose") for node in self.nodes)

    @cached_property
    def observed(self) -> set[str]:
        """The tensors that depend on the numbers in an input, not just on its shape."""
        return self.downstream(self.inputs, through=reads_values)

    @cached_property
    def varying(self) -> set[str]:
        """The tensors that depend on an input in any way, or on chance."""
        draws = [node.output for node in self.find(*RANDOM)]
        return self.downstream([*self.inputs, *draws])

    def is_constant(self, name: str) -> bool:
        """Whether a tensor is the same at every run, stored or not."""
        return bool(name) and name not in self.varying

    def is_copy(self, node: Node) -> bool:
        """Whether a node hands its input on unchanged, so that the optimizers remove it."""
        if node.op == "Cast":
            before, after = self.dtype(node.input(0)), node.attrs.get("to")
            return (before in FLOATS and after in FLOATS) or (before in INTEGERS and after in INTEGERS)
        return node.op in ("Identity", "Dropout") or (node.op == "Concat" and len(node.inputs) == 1)

    @cached_property
    def _originals(self) -> dict[str, str]:
        originals: dict[str, str] = {}
        for node in self.sorted_nodes:
            if self.is_copy(node):
                originals[node.output] = originals.get(node.input(0), node.input(0))
        return originals

    def original(self, name: str) -> str:
        """The tensor that `name` is a plain copy of, or itself."""
        return self._originals.get(name, name)

    def real_producer(self, name: str) -> Node:
        """The node that computes a tensor once plain copies are gone."""
        return self.producer(self.original(name))

    @cached_property
    def _real_consumers(self) -> dict[str, list[Node]]:
        consumers = defaultdict(list)
        for node in self.live_nodes:
            if not self.is_copy(node) or node.output in self.outputs:
                for name in dict.fromkeys(map(self.original, node.inputs)):
                    consumers[name].append(node)
        return consumers

    def real_consumers(self, name: str) -> list[Node]:
        """The nodes that read a tensor once plain copies are gone. A copy that makes an output stays."""
        return self._real_consumers.get(name, [])

    def real_neighbors(self, node: Node) -> list[Node]:
        """The node that computes a node's first input, and those that read its result, once plain copies are gone."""
        return [self.real_producer(node.input(0)), *self.real_consumers(node.output)]

    def final_uses(
        self, name: str, *, through: Callable[[Node, str], bool] | None = None
    ) -> Iterator[tuple[Node, str]]:
        """Follow a tensor through copies and the nodes that `through` accepts, to the nodes that then use it.

        Yields each such node with the name under which it reads the tensor. For a graph output, the node is `NO_NODE`.
        """
        pending = [name]
        seen = {name}
        while pending:
            name = pending.pop()
            if name in self.outputs:
                yield NO_NODE, name
            for node in self.consumers(name):
                if self.is_copy(node) or (through is not None and through(node, name)):
                    pending += [output for output in node.outputs if output and output not in seen]
                    seen.update(node.outputs)
                else:
                    yield node, name

    def stored_names(self) -> list[str]:
        """The names of the initializers and of the live Constant nodes' results."""
        return [*self.initializers, *(node.output for node in self.find("Constant"))]

    def tensor(self, name: str) -> onnx.TensorProto | None:
        """The initializer or Constant that `name` is, or is a plain copy of."""
        node = self.real_producer(name)
        if node.op != "Constant":
            return self.initializers.get(self.original(name))
        value = node.attrs.get("value")
        return value if isinstance(value, onnx.TensorProto) else None

    def value(self, name: str) -> Array | None:
        """The numbers of a stored tensor; None for any other."""
        tensor = self.tensor(name)
        return None if tensor is None else to_array(tensor)

    def small_value(self, name: str) -> Array | None:
        """`value`, unless that would copy a weight."""
        size = self.size(name)
        if size is None or size > SMALL:
            return None
        return self.value(name)

    def is_all(self, name: str, number: float) -> bool:
        """Whether a tensor is stored and holds only this number."""
        value = self.value(name)
        return value is not None and bool(np.all(value == number))

    def integers(self, node: Node, attribute: str, index: int) -> list[int] | None:
        """A list that old opsets give as an attribute and newer ones as an input. None if absent or computed."""
        if attribute in node.attrs:
            return list(node.attrs[attribute])
        value = self.value(node.input(index))
        if value is None:
            return None
        return [int(number) for number in value.ravel()]

    def operands(self, node: Node) -> tuple[str, str] | None:
        """The varying and the constant operand of a node that has one of each."""
        if len(node.inputs) != 2:
            return None
        first, second = node.inputs
        if self.is_constant(first) == self.is_constant(second):
            return None
        if self.is_constant(first):
            return second, first
        return first, second


# Gives each objection to a node, as the rest of a sentence that begins with the node's name.
NodeCheck = Callable[[GraphAnalysis, Node], Iterator[str]]
