"""How large a computed value can be. An integer output that is not itself an ArgMax needs that to become one."""

import math

import numpy as np

from bridge.lowering.graph import PortableTensor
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


def upper_bound(tensor: PortableTensor) -> float:
    """A number that no element of `tensor` exceeds, by interval arithmetic; it may be infinite."""
    known: dict[PortableTensor, _Interval] = {}
    for step in upstream([tensor]):
        low, high = _interval(step, [known[source] for source in step.inputs])
        known[step] = _UNKNOWN if math.isnan(low) or math.isnan(high) else (low, high)
    return known[tensor][1]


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
