"""Keep NaN and infinity out of a branch of Where.

Where multiplies the unwanted branch by zero, and `where(x > 0, log(x), 0)` relies on that branch being ignored.
"""

import math

from bridge.lowering.bounds import can_be_zero, value_range
from bridge.lowering.graph import FLOAT_MAX, HUGE, TINY, PortableTensor
from bridge.lowering.guards import upstream
from bridge.lowering.selection import COPYING_OPERATORS

# These give NaN or infinity for some finite inputs.
NOT_ALWAYS_FINITE = {"Div", "Exp", "Log", "Reciprocal", "Sqrt"}
# Behind these operators, as far back as `_NEAR`, each of those is replaced without asking whether it can fail.
_PLAIN_ARITHMETIC = {"Abs", "Add", "Clip", "Max", "Min", "Mul", "Relu", "Sigmoid", "Sign", "Sub", "Tanh", "Reshape"}
_NEAR = 12
# These add up many terms, and two partial sums that overflow in opposite directions would give NaN.
_WEIGHTED_SUMS = {"Conv", "Gemm", "MatMul"}
_PLAIN_SUMS = {"AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum"}
_LARGEST = 3e38
_LARGEST_FACTOR = 1e17


def everywhere_finite(x: PortableTensor, depth: int = _NEAR) -> PortableTensor:
    """`x` wherever it is finite, and some finite value elsewhere."""
    if not depth or x.op not in NOT_ALWAYS_FINITE | _PLAIN_ARITHMETIC:
        return _finite_where_it_can_fail(x)
    inputs = [everywhere_finite(source, depth - 1) for source in x.inputs]
    result = _within_domain(x, inputs)
    x.graph.finite_versions.setdefault(result, result)
    if x.op in {"Div", "Exp", "Reciprocal"} or (x.op in {"Add", "Mul", "Sub"} and result is not x):
        result = result.clip(-_LARGEST, _LARGEST)
    if _can_be_infinite(x):
        x.graph.lost_infinities.add(result)
    return result


def is_zero(x: PortableTensor) -> PortableTensor:
    """One where `x` is zero, and zero elsewhere."""
    return 1.0 - x.apply("Sign").apply("Abs")


def _can_be_infinite(x: PortableTensor) -> bool:
    """Whether this node may make an infinity of finite inputs."""
    if x.op in ("Div", "Reciprocal"):
        return can_be_zero(x.inputs[-1])
    if x.op == "Log":
        return can_be_zero(x.inputs[0])
    return x.op == "Exp" and value_range(x.inputs[0])[1] > math.log(FLOAT_MAX)


def _can_fail(x: PortableTensor) -> bool:
    """Whether this node may make a NaN or an infinity of finite inputs."""
    return _can_be_infinite(x) or (x.op in ("Log", "Sqrt") and value_range(x.inputs[0])[0] < 0)


def _within_domain(x: PortableTensor, inputs: list[PortableTensor]) -> PortableTensor:
    """The node `x` on `inputs`, which are first moved to where it is defined."""
    if x.op == "Log":
        return x.with_inputs([inputs[0].clip(low=TINY)])
    if x.op == "Sqrt":
        return x.with_inputs([inputs[0].clip(low=0.0)])
    if x.op in ("Div", "Reciprocal"):
        divisor = inputs[-1] + is_zero(inputs[-1]) * (1 / HUGE)
        return x.with_inputs([*inputs[:-1], divisor])
    return x.with_inputs(inputs)


def _finite_where_it_can_fail(x: PortableTensor) -> PortableTensor:
    """`everywhere_finite` through any operator and to any depth. It is `x` itself if no node before `x` can fail."""
    versions = x.graph.finite_versions
    for step in upstream([x], given=versions):
        if step not in versions:
            version = _finite_step(step, [versions[source] for source in step.inputs])
            versions[step] = version
            versions.setdefault(version, version)
    return versions[x]


def _finite_step(x: PortableTensor, inputs: list[PortableTensor]) -> PortableTensor:
    """The finite version of one node, given those of its inputs."""
    if _can_fail(x):
        result = _within_domain(x, inputs)
        if x.op == "Log":
            # The logarithm of a mask must still outweigh any score that it is added to.
            result = result - is_zero(inputs[0]) * HUGE
        result = _limited(result, _LARGEST)
        if _can_be_infinite(x):
            x.graph.lost_infinities.add(result)
        return result
    if tuple(inputs) == x.inputs or x.op in COPYING_OPERATORS:
        return x.with_inputs(inputs)
    if x.op == "MatMul":
        inputs = [_limited(source, _LARGEST_FACTOR) for source in inputs]
    elif x.op in _WEIGHTED_SUMS or (x.op in _PLAIN_SUMS and value_range(inputs[0])[0] < 0):
        inputs = [_limited(inputs[0], HUGE)]
    return _limited(x.with_inputs(inputs), _LARGEST)


def _limited(x: PortableTensor, limit: float) -> PortableTensor:
    """`x`, clipped if its magnitude can exceed `limit`."""
    low, high = value_range(x)
    return x.clip(-limit, limit) if max(-low, high) > limit else x
