"""How small or large a computed value can be, by interval arithmetic."""

import math
from collections.abc import Callable

import numpy as np

from bridge.arrays import Array
from bridge.lowering.graph import FLOAT_MAX, PortableTensor
from bridge.lowering.guards import upstream

_Interval = tuple[float, float]

_BINARY: dict[str, np.ufunc] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Min": np.minimum,
    "Max": np.maximum,
}
_KEEP_THE_RANGE = ("Concat", "Gather", "ReduceMax", "ReduceMean", "Reshape", "Slice", "Transpose", "Upsample")
_UNKNOWN = (-math.inf, math.inf)
_RANGES = {"Cos": (-1, 1), "Sigmoid": (0, 1), "Sign": (-1, 1), "Sin": (-1, 1), "Softmax": (0, 1), "Tanh": (-1, 1)}
_RISING: dict[str, Callable[[Array], Array]] = {
    "Exp": np.exp,
    "Log": lambda x: np.log(np.maximum(x, 0)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sqrt": lambda x: np.sqrt(np.maximum(x, 0)),
}
_SMALLEST = float(np.finfo(np.float32).tiny)


def upper_bound(tensor: PortableTensor) -> float:
    """A number that no element of `tensor` exceeds; it may be infinite. It sizes the ArgMax of an integer output."""
    known: dict[PortableTensor, _Interval] = {}
    for step in upstream([tensor]):
        low, high = _interval(step, [known[source] for source in step.inputs])
        known[step] = _UNKNOWN if math.isnan(low) or math.isnan(high) else (low, high)
    return known[tensor][1]


def value_range(tensor: PortableTensor) -> _Interval:
    """Bounds on the finite elements of `tensor`. They show whether an operator can leave its domain or overflow."""
    known = tensor.graph.ranges
    for step in upstream([tensor], given=known):
        if step not in known:
            with np.errstate(all="ignore"):
                ends = _finite_interval(step, [known[source] for source in step.inputs])
            low, high = np.clip(_UNKNOWN if np.isnan(ends).any() else ends, -FLOAT_MAX, FLOAT_MAX)
            known[step] = float(low), float(high)
    return known[tensor]


def can_be_zero(tensor: PortableTensor) -> bool:
    """Whether an element of `tensor` may be zero, or so small that float32 makes it zero."""
    low, high = value_range(tensor)
    return low < _SMALLEST and high > -_SMALLEST


def _finite_interval(tensor: PortableTensor, operands: list[_Interval]) -> _Interval:
    """`_interval`, with the functions and patterns that keep a norm or a LogSoftmax within its domain."""
    op = tensor.op
    if op in _RISING:
        low, high = _RISING[op](np.array(operands[0]))
        return low, high
    if op == "Reciprocal" and not can_be_zero(tensor.inputs[0]):
        return 1 / operands[0][1], 1 / operands[0][0]
    if op == "Abs":
        low, high = operands[0]
        return max(low, -high, 0), max(-low, high)
    if op == "Mul" and len(operands) == 2 and tensor.inputs[0] is tensor.inputs[1]:
        low, high = operands[0]
        return max(low, -high, 0) ** 2, max(-low, high) ** 2
    if op in ("GlobalAveragePool", "MaxPool", "AveragePool"):
        return operands[0]
    if _is_less_its_maximum(tensor):
        return -math.inf, 0
    if op == "ReduceSum":
        terms = _unshaped(tensor.inputs[0])
        if terms.op == "Exp" and _is_less_its_maximum(_unshaped(terms.inputs[0]), groups=tensor.size):
            return 1, terms.size
    return _interval(tensor, operands)


def _unshaped(tensor: PortableTensor) -> PortableTensor:
    return tensor.inputs[0] if tensor.op == "Reshape" else tensor


def _is_less_its_maximum(tensor: PortableTensor, groups: int | None = None) -> bool:
    """Whether `tensor` is `x - ReduceMax(x)`, with as many maxima as `groups` if that is given."""
    if tensor.op != "Sub":
        return False
    x, maximum = map(_unshaped, tensor.inputs)
    return maximum.op == "ReduceMax" and _unshaped(maximum.inputs[0]) is x and groups in (None, maximum.size)


def _interval(tensor: PortableTensor, operands: list[_Interval]) -> _Interval:
    """The range of `tensor`, given those of its inputs."""
    op = tensor.op
    if tensor in tensor.graph.argmax_scores:
        return 0, tensor.graph.argmax_scores[tensor].size - 1
    if op in _RANGES or not operands:
        return _RANGES.get(op, _UNKNOWN)
    if op in _KEEP_THE_RANGE:
        lows, highs = zip(*operands, strict=True)
        return min(lows), max(highs)
    low, high = operands[0]
    if op in _BINARY:
        other = (tensor.weights[0].min(), tensor.weights[0].max()) if tensor.weights else operands[1]
        if op == "Div" and other[0] <= 0 <= other[1]:
            return _UNKNOWN
        corners = _BINARY[op].outer((low, high), other)
        return corners.min(), corners.max()
    if op == "Gemm":
        weight, bias = (np.asarray(array, np.float64) for array in tensor.weights)
        ends = np.where(weight == 0, 0, [weight * low, weight * high])
        return (ends.min(0).sum(1) + bias).min(), (ends.max(0).sum(1) + bias).max()
    if op == "Clip":
        low, high = np.clip([low, high], tensor.attributes["min"], tensor.attributes["max"])
        return low, high
    if op == "Abs":
        return 0, max(-low, high)
    if op == "Floor":
        return np.floor(low), np.floor(high)
    if op == "Relu":
        return max(low, 0), max(high, 0)
    if op == "ReduceSum":
        terms = tensor.inputs[0].size // tensor.size
        return low * terms, high * terms
    return _UNKNOWN
