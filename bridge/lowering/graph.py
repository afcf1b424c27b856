"""The portable graph under construction. Shapes leave out axis 0, and equal nodes are made only once."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from bridge.arrays import Array
from bridge.findings import Finding
from bridge.lowering.cost import DecisionCost
from bridge.lowering.refusals import NoFormError, check_size
from bridge.runtimes import Runtime

Shape: TypeAlias = tuple[int, ...]
Operand: TypeAlias = "PortableTensor | Array | float"

FLOAT_MAX = float(np.finfo(np.float32).max)
# Stands in for an infinite constant. Burst compiles with fast-math, and zero times this is still zero. It is
# about 1.3e30, and so can be told from the 1e30 that people write.
HUGE = 2.0**100
# Stands in for zero under a logarithm or as a divisor. It is near the smallest normal float32.
TINY = 1e-37
# A cell names one element of one tensor: the tensor's number above these bits, the position below them.
POSITION_BITS = 28
POSITION_MASK = (1 << POSITION_BITS) - 1
MAX_TENSORS = 200_000
# Up to this size, an added constant may be moved or merged. A larger one, such as a mask's, would cancel digits.
SMALL_SHIFT = 16
# A number that is this much smaller than a constant added before it is an epsilon, which a merged constant would lose.
_EPSILON_RATIO = 1e-4
# The floor of a guard within the graph; see guards.py.
GUARD_FLOOR = -3.2e38


class PortableGraph:
    """Every tensor made so far, in order of making. Those that reach no output are never written."""

    def __init__(self, agents: int, targets: Sequence[Runtime]) -> None:
        self.agents = agents
        self.targets = targets
        self.tensors: list[PortableTensor] = []
        self.inputs: list[PortableTensor] = []
        self.findings: list[Finding] = []
        # The operator and layer that are being lowered, for messages.
        self.place = "the network"
        # What the source network does for one agent at each place, to compare the result with.
        self.source_costs: dict[str, DecisionCost] = defaultdict(DecisionCost)
        # An index held as a float, and the scores whose ArgMax it is.
        self.argmax_scores: dict[PortableTensor, PortableTensor] = {}
        # A product with a rounded reciprocal, and the division that it stands for.
        self.quotients: dict[PortableTensor, tuple[PortableTensor | Array, PortableTensor | Array]] = {}
        # The least and the greatest value of each tensor that `bounds.value_range` has met.
        self.ranges: dict[PortableTensor, tuple[float, float]] = {}
        # For each tensor that `finite_branches.py` has met, the one that a Where uses in its place.
        self.finite_versions: dict[PortableTensor, PortableTensor] = {}
        # Those replacements that hold a finite number where the source may have an infinity.
        self.lost_infinities: set[PortableTensor] = set()
        # The results of tests for infinity, and the condition and branches of each Where that such a test decides.
        self.infinity_tests: set[PortableTensor] = set()
        self.infinity_choices: dict[PortableTensor, tuple[PortableTensor, Operand, Operand]] = {}
        self._made: dict[object, list[PortableTensor]] = {}
        self._constant_numbers: set[int] = set()
        self.constant(np.zeros(1))  # Cell zero holds zero.

    def make(
        self, op: str, inputs: Sequence[PortableTensor], shape: Shape, weights: Sequence[Array] = (), **attributes: Any
    ) -> PortableTensor:
        """Add a node, or find an equal one. In the file, `weights` follow `inputs` as initializers."""
        samples = tuple(fingerprint(array) for array in weights)
        key = (op, tuple(inputs), shape, samples, tuple(attributes.items()))
        candidates = self._made.setdefault(key, [])
        for tensor in candidates:
            if all(map(np.array_equal, tensor.weights, weights)):
                return tensor
        if len(self.tensors) >= MAX_TENSORS:
            raise NoFormError(f"takes the model past {MAX_TENSORS:,} operators", "too-large")
        tensor = PortableTensor(self, op, tuple(inputs), shape, tuple(weights), attributes)
        check_size([tensor.size])
        self.tensors.append(tensor)
        candidates.append(tensor)
        return tensor

    def constant(self, values: Array) -> PortableTensor:
        """Constants that sit among computed values, as padding does. They are never written as a node."""
        tensor = self.make("Constant", (), (values.size,), [finite(values).ravel()])
        self._constant_numbers.add(tensor.number)
        return tensor

    def tensor_of(self, cell: int) -> PortableTensor:
        """The tensor that `cell` is an element of."""
        return self.tensors[cell >> POSITION_BITS]

    def constants_at(self, cells: Array) -> tuple[Array, Array]:
        """Which of the flat `cells` are constant, and their values (zero for the others)."""
        is_constant = np.zeros(cells.size, bool)
        values = np.zeros(cells.size)
        numbers = cells >> POSITION_BITS
        # The first of each run shows which tensors occur, and is quicker to find than by sorting.
        present = numbers[np.diff(numbers, prepend=-1) != 0].tolist()
        for number in self._constant_numbers.intersection(present):
            here = numbers == number
            is_constant |= here
            values[here] = self.tensors[number].weights[0][cells[here] & POSITION_MASK]
        return is_constant, values

    def batched_constant(self, values: Array) -> PortableTensor:
        """`values` as a computed tensor, [batch, size]. Only an input can give them that batch axis."""
        smallest_input = min(self.inputs, key=lambda tensor: tensor.size)
        column = smallest_input.flat().slice(1, 0, 1)
        if values.size > 512 and np.ptp(values) > 0:
            return column * 0.0 + values.ravel()  # More nodes than a Gemm, but half the numbers.
        return column.gemm(np.zeros((values.size, 1)), values.ravel())

    def count_source_work(self, *, multiplications: int = 0, values: int = 0, nodes: int = 0) -> None:
        """Note what the source does at the current place. The first two counts are for all agents together."""
        self.source_costs[self.place] += DecisionCost(multiplications // self.agents, values // self.agents, nodes)

    def warn(self, code: str, message: str) -> None:
        """Add a warning, unless there is one with this code already."""
        if all(finding.code != code for finding in self.findings):
            self.findings.append(Finding(code, "warning", message))


def split_by_tensor(cells: Array) -> list[Array]:
    """Sorted, flat `cells` in one part for each tensor that they are in."""
    return np.split(cells, np.flatnonzero(np.diff(cells >> POSITION_BITS)) + 1)


def fingerprint(array: Array) -> object:
    """A key that equal arrays of one type share, and that is quick to take."""
    return array.shape, array.flat[:16].tobytes()


def finite(values: Array | float) -> Array:
    """`values` with `HUGE` in place of infinity."""
    array = np.asarray(values, np.float64)
    return np.where(np.abs(array) > FLOAT_MAX, np.copysign(HUGE, array), array)


def compact(array: Array) -> Array:
    """The smallest array that broadcasts to `array`: each axis along which nothing changes has size one."""
    for axis, size in enumerate(array.shape):
        if size > 1:
            first = array.take([0], axis)
            if (array.take([1], axis) == first).all() and (array == first).all():
                array = first
    return array


def _is_within(values: Array, limit: float) -> bool:
    return bool(np.abs(values).max() <= limit)


class PortableTensor:
    """One portable node and its result, which is [batch * rows, *shape] in the file.

    `rows` is above one where axis 0 also counts something within an agent, such as its entities. Arithmetic takes a
    number; a tensor or constant that broadcasts with `shape`; or one with as many elements, in any shape.
    """

    __array_ufunc__ = None

    def __init__(
        self,
        graph: PortableGraph,
        op: str,
        inputs: tuple[PortableTensor, ...],
        shape: Shape,
        weights: tuple[Array, ...],
        attributes: dict[str, Any],
    ) -> None:
        self.graph = graph
        self.op = op
        self.inputs = inputs
        self.shape = shape
        self.weights = weights
        self.attributes = attributes
        self.number = len(graph.tensors)
        self.place = graph.place
        self.rows: int = inputs[0].rows if inputs else 1
        if op == "Reshape":
            self.rows = inputs[0].size // math.prod(shape)
        self.size: int = self.rows * math.prod(shape)

    @property
    def cells(self) -> Array:
        """The cell of each element, flat."""
        first = self.number << POSITION_BITS
        return np.arange(first, first + self.size, dtype=np.int64)

    @property
    def sizes(self) -> Shape:
        """One agent's share of each axis of the file's tensor, axis 0 included."""
        return (self.rows, *self.shape)

    def has_constant(self, op: str) -> bool:
        """Whether this is `op` with a constant operand."""
        return self.op == op and bool(self.weights)

    def with_inputs(self, inputs: Sequence[PortableTensor]) -> PortableTensor:
        """The same node on other inputs of the same shapes."""
        if tuple(inputs) == self.inputs:
            return self
        return self.graph.make(self.op, inputs, self.shape, self.weights, **self.attributes)

    def reshape(self, shape: Sequence[int]) -> PortableTensor:
        """This tensor as [-1, *shape]. Two Reshapes in a row become one."""
        source = self.inputs[0] if self.op == "Reshape" else self
        return source.reshape_unmerged(tuple(map(int, shape)))

    def reshape_unmerged(self, shape: Shape) -> PortableTensor:
        """As `reshape`, but a Reshape before it stays."""
        if self.shape == shape:
            return self
        return self.graph.make("Reshape", [self], shape, [np.array([-1, *shape], np.int64)])

    def flat(self) -> PortableTensor:
        """As [batch, size]."""
        return self.reshape((self.size,))

    def with_axis(self, length: int, inner: int) -> tuple[PortableTensor, int]:
        """This tensor in a shape with an axis of `length` that has `inner` elements after it, and that axis' number."""
        for axis, size in enumerate(self.shape, 1):
            if size == length and math.prod(self.shape[axis:]) == inner:
                return self, axis
        shape = (length,) if inner == 1 else (length, inner)
        return self.reshape(shape), 1

    def resized(self, axis: int, length: int) -> Shape:
        """`shape` with another length of one axis. Axes are numbered as in the file."""
        return (*self.shape[: axis - 1], length, *self.shape[axis:])

    def slice(self, axis: int, start: int, end: int) -> PortableTensor:
        if end - start == self.sizes[axis]:
            return self
        shape = self.resized(axis, end - start)
        return self.graph.make("Slice", [self], shape, axes=(axis,), starts=(start,), ends=(end,))

    def swap_axes(self, first: int, second: int) -> PortableTensor:
        order = list(range(len(self.sizes)))
        order[first], order[second] = second, first
        shape = tuple(self.sizes[axis] for axis in order[1:])
        return self.graph.make("Transpose", [self], shape, perm=tuple(order))

    def gemm(self, weight: Array, bias: Array) -> PortableTensor:
        """A dense layer on each run of `in` values. `weight` is [out, in]."""
        return self.graph.make("Gemm", [self.reshape(weight.shape[1:])], (len(weight),), [weight, bias], transB=1)

    def reduce(self, op: str, axis: int = 1) -> PortableTensor:
        return self.graph.make(op, [self], self.resized(axis, 1), axes=(axis,), keepdims=1)

    def apply(self, op: str, **attributes: float) -> PortableTensor:
        """An operator with one input, whose shape it keeps."""
        return self.graph.make(op, [self], self.shape, (), **attributes)

    def clip(self, low: float = -FLOAT_MAX, high: float = FLOAT_MAX) -> PortableTensor:
        """This tensor within two bounds. Two Clips in a row become one."""
        source = self
        if self.op == "Clip":
            low, high = np.clip([self.attributes["min"], self.attributes["max"]], low, high)
            source = self.inputs[0]
        if low <= -FLOAT_MAX and high >= FLOAT_MAX:
            return source
        # Both bounds are always written: Sentis 1.2 loses the upper one if the lower is left out.
        return source.apply("Clip", min=float(low), max=float(high))

    def maximum(self, other: Operand) -> PortableTensor:
        return self._bound("Max", other)

    def minimum(self, other: Operand) -> PortableTensor:
        return self._bound("Min", other)

    def __add__(self, other: Operand) -> PortableTensor:
        if isinstance(other, PortableTensor):
            return self._binary("Add", other)
        shift = self._fitted(finite(other))
        if not shift.any():
            return self
        if shift.size == 1 and abs(shift.item()) < _EPSILON_RATIO * self._largest_shift():
            # As in log(1 - x + 1e-8). Without the guard, a runtime's optimizer could merge the two as well.
            return self._with_constant("Max", np.array([GUARD_FLOOR]))._with_constant("Add", shift)
        if self._is_shifted() and _is_within(self.weights[0], SMALL_SHIFT) and _is_within(shift, SMALL_SHIFT):
            return self.inputs[0] + (self.weights[0] + shift)
        scaled_shift = self._scaled_shift()
        if scaled_shift is not None and _is_within(scaled_shift, SMALL_SHIFT):
            # (x + a) * b + c is x * b + (a * b + c).
            product: PortableTensor = self.inputs[0].inputs[0] * self.weights[0]
            offset: Array = scaled_shift + shift
            return product + offset
        return self._with_constant("Add", shift)

    def __mul__(self, other: Operand) -> PortableTensor:
        if isinstance(other, PortableTensor):
            return self._binary("Mul", other)
        scale = self._fitted(finite(other))
        is_scaled = self.has_constant("Mul") and self._keeps_shape()
        if is_scaled and _is_within(self.weights[0], 1e6) and _is_within(scale, 1e6):
            return self.inputs[0] * (self.weights[0] * scale)
        if (scale.astype(np.float32) == 1).all():
            return self
        return self._with_constant("Mul", scale)

    def __sub__(self, other: Operand) -> PortableTensor:
        if isinstance(other, PortableTensor):
            return self._binary("Sub", other)
        return self + -finite(other)

    def __truediv__(self, other: Operand) -> PortableTensor:
        if isinstance(other, PortableTensor):
            return self._binary("Div", other)
        product = self * (1 / finite(other))
        if product.number > self.number:
            self.graph.quotients[product] = self, finite(other)
        return product

    def __rsub__(self, other: Array | float) -> PortableTensor:
        return self * -1.0 + other

    def __rtruediv__(self, other: Array | float) -> PortableTensor:
        reciprocal = self.apply("Reciprocal")
        product = reciprocal * other
        if product is not reciprocal:
            self.graph.quotients[product] = finite(other), self
        return product

    __radd__ = __add__
    __rmul__ = __mul__

    def _keeps_shape(self) -> bool:
        return self.shape == self.inputs[0].shape

    def _is_shifted(self) -> bool:
        """Whether this adds a constant that another may be merged into. An ArgMax must stay a node of its own."""
        return self.has_constant("Add") and self._keeps_shape() and self not in self.graph.argmax_scores

    def _scaled_shift(self) -> Array | None:
        """If this is (x + a) * b, with constants a and b, then a * b."""
        if self.has_constant("Mul") and self._keeps_shape() and self.inputs[0]._is_shifted():
            scaled_shift: Array = self.inputs[0].weights[0] * self.weights[0]
            return scaled_shift
        return None

    def _largest_shift(self) -> float:
        """The size of the constant that was added just before, or before a constant factor. Zero if there is none."""
        shift = self.weights[0] if self._is_shifted() else self._scaled_shift()
        return 0.0 if shift is None else float(np.abs(shift).max())

    def _fitted(self, constant: Array) -> Array:
        """A constant as a node holds it: a single value, or an array with an axis for each of `shape`."""
        if constant.size > 1 and constant.ndim != len(self.shape):
            constant = constant.reshape(self.shape)
        constant = compact(constant)
        return constant.reshape(1) if constant.size == 1 else constant

    def _bound(self, op: str, other: Operand) -> PortableTensor:
        if isinstance(other, PortableTensor):
            return self._binary(op, other)
        bound = self._fitted(np.clip(np.asarray(other, np.float64), -FLOAT_MAX, FLOAT_MAX))
        if bound.size > 1:
            return self._with_constant(op, bound)
        return self.clip(low=bound.item()) if op == "Max" else self.clip(high=bound.item())

    def _with_constant(self, op: str, values: Array) -> PortableTensor:
        return self.graph.make(op, [self], np.broadcast_shapes(self.shape, values.shape), [values])

    def _broadcasts_with(self, other: PortableTensor) -> bool:
        if self.rows != other.rows or len(self.shape) != len(other.shape):
            return False
        return all(a == b or 1 in (a, b) for a, b in zip(self.shape, other.shape, strict=True))

    def _binary(self, op: str, other: PortableTensor) -> PortableTensor:
        first, second = self, other
        if not first._broadcasts_with(second):
            first, second = first.flat(), second.flat()
        return self.graph.make(op, [first, second], np.broadcast_shapes(first.shape, second.shape))
