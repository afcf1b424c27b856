"""The portable graph under construction. Shapes leave out the batch axis, and equal nodes are made only once."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from bridge.arrays import Array
from bridge.errors import UnsupportedError
from bridge.findings import Finding
from bridge.runtimes import Runtime

Shape: TypeAlias = tuple[int, ...]
Operand: TypeAlias = "PortableTensor | Array | float"

FLOAT_MAX = float(np.finfo(np.float32).max)
# Stands in for an infinite constant. Burst compiles with fast-math, and zero times this is still zero. It is
# about 1.3e30, and so can be told from the 1e30 that people write.
HUGE = 2.0**100
# A cell names one element of one tensor: the tensor's number above these bits, the position below them.
POSITION_BITS = 28
POSITION_MASK = (1 << POSITION_BITS) - 1
MAX_ELEMENTS = 1 << 27
MAX_TENSORS = 200_000


class NoFormError(Exception):
    """A node cannot be written exactly. The text completes "<operator> in <layer> ..."."""

    def __init__(self, reason: str, code: str = "unsupported-operator") -> None:
        super().__init__(reason)
        self.code = code


class InvalidGraphError(ValueError):
    """A node's inputs and attributes do not fit each other."""


@contextlib.contextmanager
def lowering_of(subject: str) -> Iterator[None]:
    """Report a `NoFormError` in the block as a refusal of `subject`."""
    try:
        # Constants overflow and divide by zero here just as they would have at run time.
        with np.errstate(all="ignore"):
            yield
    except NoFormError as error:
        raise UnsupportedError(f"{subject} {error}.", code=error.code) from error


def check_size(shape: Sequence[int]) -> None:
    """Refuse a tensor before numpy tries to allocate it."""
    if (size := math.prod(map(int, shape))) > MAX_ELEMENTS:
        raise NoFormError(f"needs a tensor of {size:,} values; the limit is {MAX_ELEMENTS:,}", "too-large")


class PortableGraph:
    """Every tensor made so far, in order of making. Those that reach no output are never written."""

    def __init__(self, agents: int, targets: Sequence[Runtime]) -> None:
        self.agents = agents
        self.targets = targets
        # The operator and layer that are being lowered, for messages.
        self.place = "the network"
        self.tensors: list[PortableTensor] = []
        self.inputs: list[PortableTensor] = []
        self.findings: list[Finding] = []
        # An index held as a float, and the scores whose ArgMax it is.
        self.argmax_scores: dict[PortableTensor, PortableTensor] = {}
        # A product with a rounded reciprocal, and the division that it stands for.
        self.quotients: dict[PortableTensor, tuple[PortableTensor, Array]] = {}
        self._made: dict[object, list[PortableTensor]] = {}
        self._constants: set[int] = set()
        self.constant(np.zeros(1))  # Cell zero holds zero.

    def make(
        self,
        op: str,
        inputs: Sequence["PortableTensor"],
        shape: Shape,
        weights: Sequence[Array] = (),
        **attributes: Any,
    ) -> "PortableTensor":
        """The result of `op`. In the file, `weights` follow `inputs` as initializers."""
        samples = tuple((array.shape, array.flat[:16].tobytes()) for array in weights)
        candidates = self._made.setdefault((op, tuple(inputs), shape, samples, tuple(attributes.items())), [])
        for tensor in candidates:
            if all(map(np.array_equal, tensor.weights, weights)):
                return tensor
        check_size(shape)
        if len(self.tensors) >= MAX_TENSORS:
            raise NoFormError(f"takes the model past {MAX_TENSORS:,} operators", "too-large")
        tensor = PortableTensor(self, op, tuple(inputs), shape, tuple(weights), attributes)
        self.tensors.append(tensor)
        candidates.append(tensor)
        return tensor

    def constant(self, values: Array) -> "PortableTensor":
        """Constants that sit among computed values, as padding does. They are never written as a node."""
        tensor = self.make("Constant", (), (values.size,), [finite(values).ravel()])
        self._constants.add(tensor.number)
        return tensor

    def constants_at(self, cells: Array) -> tuple[Array, Array]:
        """Which of the flat `cells` are constant, and their values (zero for the others)."""
        known, values = np.zeros(cells.size, bool), np.zeros(cells.size)
        numbers = cells >> POSITION_BITS
        for number in self._constants.intersection(numbers[np.diff(numbers, prepend=-1) != 0].tolist()):
            here = numbers == number
            known |= here
            values[here] = self.tensors[number].weights[0][cells[here] & POSITION_MASK]
        return known, values

    def batched_constant(self, values: Array) -> "PortableTensor":
        """Constants with a batch axis, which only an input can give them."""
        anchor = min(self.inputs, key=lambda tensor: tensor.size).slice(0, 1)
        return anchor.gemm(np.zeros((values.size, 1)), values)

    def warn(self, code: str, message: str, runtimes: tuple[str, ...] = ()) -> None:
        """Only the first warning of each kind is kept."""
        if all(finding.code != code for finding in self.findings):
            self.findings.append(Finding(code, "warning", message, runtimes))


def finite(values: "Array | float") -> Array:
    array = np.asarray(values, np.float64)
    return np.where(np.abs(array) > FLOAT_MAX, np.copysign(HUGE, array), array)


def _compact(values: Array) -> Array:
    flat = values.ravel()
    return flat[:1] if flat.size == 1 or (flat == flat[0]).all() else flat


def _moderate(values: Array, limit: float) -> bool:
    return bool(np.abs(values).max() <= limit)


class PortableTensor:
    """One portable node and its result. Arithmetic takes a flat constant, or a tensor of this size or of size one."""

    __array_ufunc__ = None

    def __init__(
        self,
        graph: PortableGraph,
        op: str,
        inputs: tuple["PortableTensor", ...],
        shape: Shape,
        weights: tuple[Array, ...],
        attributes: dict[str, Any],
    ) -> None:
        self.graph, self.op, self.inputs, self.shape = graph, op, inputs, shape
        self.weights, self.attributes = weights, attributes
        self.number = len(graph.tensors)
        self.size = math.prod(shape)

    @property
    def cells(self) -> Array:
        first = self.number << POSITION_BITS
        return np.arange(first, first + self.size, dtype=np.int64)

    def has_constant(self, op: str) -> bool:
        return self.op == op and bool(self.weights)

    def reshape(self, shape: Shape) -> "PortableTensor":
        source = self.inputs[0] if self.op == "Reshape" else self
        if source.shape == shape:
            return source
        if len(source.shape) > 1 and len(shape) > 1:
            # Barracuda reorders its storage at each Reshape, and is only known to do so to and from rank 2.
            source = source.flat()
        return self.graph.make("Reshape", [source], shape, [np.array([-1, *shape], np.int64)])

    def flat(self) -> "PortableTensor":
        return self if len(self.shape) == 1 else self.reshape((self.size,))

    def slice(self, start: int, end: int) -> "PortableTensor":
        if end - start == self.size:
            return self
        return self.graph.make("Slice", [self.flat()], (end - start,), axes=(1,), starts=(start,), ends=(end,))

    def gemm(self, weight: Array, bias: Array) -> "PortableTensor":
        """`weight` is [out, in]."""
        return self.graph.make("Gemm", [self.flat()], (len(weight),), [weight, bias], transB=1)

    def conv(self, weight: Array, bias: Array, stride: int = 1, pads: Shape = (0, 0, 0, 0)) -> "PortableTensor":
        """`weight` is [out, in, height, width]; `pads` is top, left, bottom, right."""
        kernel = weight.shape[2:]
        plane = [(self.shape[1 + i] + pads[i] + pads[2 + i] - kernel[i]) // stride + 1 for i in range(2)]
        shape = (len(weight), *plane)
        return self.graph.make(
            "Conv", [self], shape, [weight, bias], kernel_shape=kernel, pads=pads, strides=(stride, stride)
        )

    def reduce(self, op: str) -> "PortableTensor":
        return self.graph.make(op, [self.flat()], (1,), axes=(1,), keepdims=1)

    def apply(self, op: str, **attributes: float) -> "PortableTensor":
        return self.graph.make(op, [self], self.shape, (), **attributes)

    def clip(self, low: float = -FLOAT_MAX, high: float = FLOAT_MAX) -> "PortableTensor":
        source = self
        if self.op == "Clip":
            low, high = (min(max(self.attributes[key], low), high) for key in ("min", "max"))
            source = self.inputs[0]
        if low <= -FLOAT_MAX and high >= FLOAT_MAX:
            return source
        # Both bounds are always written: Sentis 1.2 loses the upper one if the lower is left out.
        return source.apply("Clip", min=float(low), max=float(high))

    def maximum(self, other: Operand) -> "PortableTensor":
        return self._bound("Max", other)

    def minimum(self, other: Operand) -> "PortableTensor":
        return self._bound("Min", other)

    def __add__(self, other: Operand) -> "PortableTensor":
        if isinstance(other, PortableTensor):
            return self._binary("Add", other)
        shift = _compact(finite(other))
        if self._is_shifted() and _moderate(self.weights[0], 16) and _moderate(shift, 16):
            return self.inputs[0] + (self.weights[0] + shift)
        if self.has_constant("Mul") and (inner := self.inputs[0])._is_shifted():
            # Distributing is exact enough only while the shift is too small to cancel digits, unlike a mask's.
            scaled = inner.weights[0] * self.weights[0]
            if _moderate(scaled, 16) and shift.any():
                product: PortableTensor = inner.inputs[0] * self.weights[0]
                offset: Array = scaled + shift
                return product + offset
        return self._with_constant("Add", shift) if shift.any() else self

    def __mul__(self, other: Operand) -> "PortableTensor":
        if isinstance(other, PortableTensor):
            return self._binary("Mul", other)
        scale = _compact(finite(other))
        if self.has_constant("Mul") and _moderate(self.weights[0], 1e6) and _moderate(scale, 1e6):
            return self.inputs[0] * (self.weights[0] * scale)
        return self if (scale.astype(np.float32) == 1).all() else self._with_constant("Mul", scale)

    def __sub__(self, other: Operand) -> "PortableTensor":
        return self._binary("Sub", other) if isinstance(other, PortableTensor) else self + -finite(other)

    def __truediv__(self, other: Operand) -> "PortableTensor":
        if isinstance(other, PortableTensor):
            return self._binary("Div", other)
        product = self * (1 / finite(other))
        if product.number > self.number:
            self.graph.quotients[product] = self, finite(other)
        return product

    def __rsub__(self, other: "Array | float") -> "PortableTensor":
        return self * -1.0 + other

    def __rtruediv__(self, other: "Array | float") -> "PortableTensor":
        return self.apply("Reciprocal") * other

    __radd__ = __add__
    __rmul__ = __mul__

    def _is_shifted(self) -> bool:
        """Whether a further constant may be merged into this one. An index must stay in sight of what is made of it."""
        return self.has_constant("Add") and self not in self.graph.argmax_scores

    def _bound(self, op: str, other: Operand) -> "PortableTensor":
        if isinstance(other, PortableTensor):
            return self._binary(op, other)
        bound = _compact(np.clip(np.asarray(other, np.float64), -FLOAT_MAX, FLOAT_MAX))
        if bound.size > 1:
            return self._with_constant(op, bound)
        return self.clip(low=bound.item()) if op == "Max" else self.clip(high=bound.item())

    def _with_constant(self, op: str, values: Array) -> "PortableTensor":
        if self.size < values.size:
            return self.gemm(np.ones((values.size, 1)), np.zeros(values.size))._with_constant(op, values)
        return self.graph.make(op, [self], self.shape, [values])

    def _binary(self, op: str, other: "PortableTensor") -> "PortableTensor":
        if self.size == other.size:
            shape = max(self.shape, other.shape, key=len)
            return self.graph.make(op, [self.reshape(shape), other.reshape(shape)], shape)
        return self.graph.make(op, [self.flat(), other.flat()], (max(self.size, other.size),))
