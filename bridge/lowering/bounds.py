"""How large a computed value can be. An integer output that is not itself an ArgMax needs that to become one."""

import math

import numpy as np

from bridge.lowering.graph import PortableTensor
from bridge.lowering.guards import upstream

_UNKNOWN = (-math.inf, math.inf)
_RANGES = {"Cos": (-1, 1), "Sigmoid": (0, 1), "Sign": (-1, 1), "Sin": (-1, 1), "Softmax": (0, 1), "Tanh": (-1, 1)}


def upper_bound(tensor: PortableTensor) -> float:
    """A number that no element of `tensor` exceeds, by interval arithmetic; it may be infinite."""
    known: dict[PortableTensor, tuple[float, float]] = {}
    for step in upstream([tensor]):
        low, high = _interval(step, [known[source] for source in step.inputs])
        known[step] = _UNKNOWN if math.isnan(low) or math.isnan(high) else (low, high)
    return known[tensor][1]


def _interval(tensor: PortableTensor, operands: list[tuple[float, float]]) -> tuple[float, float]:
    op = tensor.op
    if tensor in tensor.graph.argmax_scores:
        return 0, tensor.graph.argmax_scores[tensor].size - 1
    if op in _RANGES or not operands:
        return _RANGES.get(op, _UNKNOWN)
    low, high = operands[0]
    if op == "Gemm":
        weight, bias = (np.asarray(array, np.float64) for array in tensor.weights)
        ends = np.where(weight == 0, 0, [weight * low, weight * high])
        return (ends.min(0).sum(1) + bias).min(), (ends.max(0).sum(1) + bias).max()
    if op in ("Add", "Sub", "Mul", "Div", "Min", "Max"):
        other = (tensor.weights[0].min(), tensor.weights[0].max()) if tensor.weights else operands[1]
        function = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Min": np.minimum}
        corners = function.get(op, np.maximum).outer((low, high), other)
        return _UNKNOWN if op == "Div" and other[0] <= 0 <= other[1] else (corners.min(), corners.max())
    if op == "Clip":
        low, high = np.clip([low, high], tensor.attributes["min"], tensor.attributes["max"])
        return low, high
    if op in ("Concat", "Gather", "ReduceMax", "ReduceMean", "Reshape", "Slice", "Transpose", "Upsample"):
        return min(low for low, _ in operands), max(high for _, high in operands)
    count = tensor.inputs[0].size // tensor.size
    return {
        "Abs": (0, max(-low, high)),
        "Floor": (np.floor(low), np.floor(high)),
        "ReduceSum": (low * count, high * count),
        "Relu": (max(low, 0), max(high, 0)),
    }.get(op, _UNKNOWN)
