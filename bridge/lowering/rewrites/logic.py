"""Comparisons, logic, Where and Cast, as arithmetic on zeros and ones."""

from typing import Any

import numpy as np
from onnx import helper

from bridge.arrays import Array
from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.graph import FLOAT_MAX, HUGE, POSITION_BITS, Operand, PortableTensor
from bridge.lowering.guards import upstream
from bridge.lowering.pointwise import pointwise
from bridge.lowering.rewrites.elementwise import TINY, elementwise, on_inputs, truncated
from bridge.lowering.values import CELL_MASK, Value, View, as_value, broadcast, combine, retype

# These give NaN or infinity for some finite inputs.
_NOT_ALWAYS_FINITE = {"Div", "Exp", "Log", "Reciprocal", "Sqrt"}
# Those are looked for behind these operators, as far back as `_DEEPEST_BRANCH`.
_LOOKED_THROUGH = {"Abs", "Add", "Clip", "Max", "Min", "Mul", "Relu", "Sigmoid", "Sign", "Sub", "Tanh", "Reshape"}
_DEEPEST_BRANCH = 12
# These turn a mask's infinity into an ordinary number.
_SQUASHING = {"Exp", "Sigmoid", "Sign", "Softmax", "Tanh"}
# `HUGE` is still above this after any usual scaling, as by a temperature.
_SCALED_HUGE = 1e20


def positive(x: PortableTensor) -> PortableTensor:
    """One where `x` is above zero, and zero elsewhere."""
    return x.apply("Sign").apply("Relu")


def _nonzero(x: PortableTensor) -> PortableTensor:
    return x.apply("Sign").apply("Abs")


def _difference(a: Any, b: Any) -> Any:
    """`a - b`. A constant `a` becomes a float first, since it may be boolean or unsigned."""
    return a - b if isinstance(a, PortableTensor) else np.asarray(a, np.float64) - b


greater = elementwise(lambda a, b: positive(_difference(a, b)), np.greater, bool)
equal = elementwise(lambda a, b: 1.0 - _nonzero(_difference(a, b)), np.equal, bool)
logical_not = elementwise(lambda x: 1.0 - x, np.logical_not, bool)


def _everywhere_finite(x: PortableTensor, depth: int = _DEEPEST_BRANCH) -> PortableTensor:
    """`x` wherever it is finite, and some finite value elsewhere.

    Where multiplies the unwanted branch by zero, and `where(x > 0, log(x), 0)` relies on that branch being ignored.
    """
    if not depth or x.op not in _NOT_ALWAYS_FINITE | _LOOKED_THROUGH:
        return x
    inputs = [_everywhere_finite(source, depth - 1) for source in x.inputs]
    if x.op == "Log":
        inputs[0] = inputs[0].clip(low=TINY)
    elif x.op == "Sqrt":
        inputs[0] = inputs[0].clip(low=0.0)
    elif x.op in {"Div", "Reciprocal"}:
        is_zero = 1.0 - _nonzero(inputs[-1])
        inputs[-1] = inputs[-1] + is_zero * (1 / HUGE)
    result = x.with_inputs(inputs)
    overflows = x.op in {"Div", "Exp", "Reciprocal"} or (x.op in {"Add", "Mul", "Sub"} and result is not x)
    return result.clip(-3e38, 3e38) if overflows else result


def _blend(condition: PortableTensor, chosen: Operand, otherwise: Operand) -> PortableTensor:
    """`where(condition, chosen, otherwise)`, for a condition of zeros and ones."""
    terms = []
    for weight, branch in ((condition, chosen), (1.0 - condition, otherwise)):
        if isinstance(branch, PortableTensor):
            terms.append(weight * _everywhere_finite(branch))
        elif np.any(branch):
            terms.append(weight * np.where(np.isnan(branch), 0, branch))  # A NaN would spoil the other branch too.
    if not terms:
        return condition * 0.0
    return sum(terms[1:], terms[0])


def where(condition: Value, chosen: Value, otherwise: Value) -> Value:
    """As numpy's. A constant condition only moves data."""
    if isinstance(condition, View):
        return pointwise(_blend, condition, chosen, otherwise, dtype=chosen.dtype)
    shape = np.broadcast_shapes(condition.shape, chosen.shape, otherwise.shape)
    branches = [broadcast(chosen, shape), broadcast(otherwise, shape)]
    return combine(branches, lambda arrays: np.where(condition, *arrays))


def _are_indices(value: View) -> bool:
    """Whether each value is an ArgMax, and so whole already."""
    numbers = np.unique((value.ids & CELL_MASK) >> POSITION_BITS)
    return all(value.graph.tensors[number] in value.graph.argmax_scores for number in numbers)


def cast(value: Value, dtype: np.dtype[Any]) -> Value:
    """`value` with the rounding that a change of type brings. Portable tensors stay float32."""
    if not isinstance(value, View):
        return value.astype(dtype, copy=False)
    if dtype.kind == "b" and value.dtype.kind != "b":
        return pointwise(_nonzero, value, dtype=dtype)
    if dtype.kind in "iu" and value.dtype.kind not in "iub" and not _are_indices(value):
        return pointwise(truncated, value, dtype=dtype)
    return retype(value, dtype)


def as_bool(value: Value | float) -> Value:
    """Whether each value is other than zero."""
    return cast(as_value(value), np.dtype(bool))


def _is_nan(call: OperatorCall) -> Value:
    value = call[0]
    if not isinstance(value, View):
        return np.asarray(np.isnan(value))
    value.graph.warn(
        "nan-test-dropped",
        f"{value.graph.place} has no portable form and is taken as false. The model matches as long as no NaN "
        "reaches that point, so keep observations finite.",
    )
    return np.zeros(value.shape, bool)


def _carries_infinite_constant(x: PortableTensor) -> bool:
    """Whether an infinite constant, such as a mask's, can reach `x`. In the file it is only `HUGE`."""
    squashed = {tensor for tensor in upstream([x]) if tensor.op in _SQUASHING}
    for tensor in upstream([x], given=squashed):
        if any((np.abs(weights) == HUGE).any() for weights in tensor.weights):
            return True
    return False


def _is_infinite(call: OperatorCall) -> Value:
    signs = []
    if call.get("detect_positive", 1):
        signs.append(1.0)
    if call.get("detect_negative", 1):
        signs.append(-1.0)

    def recipe(x: PortableTensor) -> PortableTensor:
        limit = _SCALED_HUGE if _carries_infinite_constant(x) else FLOAT_MAX
        result = x.apply("Sign") * 0.0
        for sign in signs:
            result = result + positive(x * sign - limit)
        return result

    def fold(x: Array) -> Array:
        return np.isin(x, np.multiply(signs, np.inf))

    return elementwise(recipe, fold, bool)(call[0])


REWRITES: dict[str, Rewrite] = {
    "And": on_inputs(elementwise(lambda a, b: a * b, np.logical_and, bool)),
    "Cast": lambda call: cast(call[0], np.dtype(helper.tensor_dtype_to_np_dtype(call.attributes["to"]))),
    "CastLike": lambda call: cast(call[0], call[1].dtype),
    "Equal": on_inputs(equal),
    "Greater": on_inputs(greater),
    "GreaterOrEqual": lambda call: logical_not(greater(call[1], call[0])),
    "IsInf": _is_infinite,
    "IsNaN": _is_nan,
    "Less": lambda call: greater(call[1], call[0]),
    "LessOrEqual": lambda call: logical_not(greater(call[0], call[1])),
    "Not": on_inputs(logical_not),
    "Or": on_inputs(elementwise(lambda a, b: (a + b).clip(high=1.0), np.logical_or, bool)),
    "Where": on_inputs(where),
    "Xor": lambda call: logical_not(equal(call[0], call[1])),
}
