"""Comparisons, logic, Where and Cast, as arithmetic on zeros and ones."""

import functools
from typing import Any

import numpy as np
from onnx import helper

from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.finite_branches import NOT_ALWAYS_FINITE, everywhere_finite
from bridge.lowering.graph import FLOAT_MAX, HUGE, POSITION_BITS, POSITION_MASK, Operand, PortableTensor
from bridge.lowering.guards import upstream
from bridge.lowering.pointwise import pointwise
from bridge.lowering.rewrites.elementwise import elementwise, on_inputs, truncated
from bridge.lowering.values import CELL_MASK, Value, View, as_value, broadcast, combine, retype

# These give a finite number for an infinite one.
_BOUNDED = {"Sigmoid", "Sign", "Softmax", "Tanh"}
# These turn a mask's infinity into an ordinary number.
_SQUASHING = _BOUNDED | {"Exp"}
# `HUGE` is still above this after any usual scaling, as by a temperature.
_SCALED_HUGE = 1e20
# A Clip to the largest float32 itself would count as no Clip.
_ALMOST_FLOAT_MAX = float(np.nextafter(np.float32(FLOAT_MAX), np.float32(0)))


def positive(x: PortableTensor) -> PortableTensor:
    """One where `x` is above zero, and zero elsewhere."""
    return x.apply("Sign").apply("Relu")


def _nonzero(x: PortableTensor) -> PortableTensor:
    return x.apply("Sign").apply("Abs")


def _difference(a: Any, b: Any) -> Any:
    """`a - b`. A constant `a` becomes a float first, since it may be boolean or unsigned."""
    return a - b if isinstance(a, PortableTensor) else np.asarray(a, np.float64) - b


def _is_one_infinity(operand: Operand) -> bool:
    return not isinstance(operand, PortableTensor) and np.size(operand) == 1 and bool(np.isinf(operand).all())


def _greater(a: Any, b: Any) -> PortableTensor:
    result = positive(_difference(a, b))
    for x, bound in ((a, b), (b, a)):
        if _is_one_infinity(bound) and _may_overflow(x):
            x.graph.infinity_tests.add(result)
    return result


def _equal(a: Any, b: Any) -> PortableTensor:
    result: PortableTensor = 1.0 - _nonzero(_difference(a, b))
    for x, bound in ((a, b), (b, a)):
        # So far only `HUGE` equals an infinite constant.
        if _is_one_infinity(bound) and _may_overflow(x):
            result = result.maximum(_infinite(x, [np.sign(bound).item()], FLOAT_MAX))
    return result


greater = elementwise(_greater, np.greater, bool)
equal = elementwise(_equal, np.equal, bool)
logical_not = elementwise(lambda x: 1.0 - x, np.logical_not, bool)


def _blend(condition: PortableTensor, chosen: Operand, otherwise: Operand) -> PortableTensor:
    """`where(condition, chosen, otherwise)`, for a condition of zeros and ones."""
    graph = condition.graph
    # Such a Where expects an infinity in its branch, even one that comes with the observations.
    replaces_infinity = bool(graph.infinity_tests) and not graph.infinity_tests.isdisjoint(
        upstream([condition], given=graph.infinity_choices)
    )
    terms = []
    for weight, branch in ((condition, chosen), (1.0 - condition, otherwise)):
        if not isinstance(branch, PortableTensor):
            if np.any(branch):
                terms.append(weight * np.where(np.isnan(branch), 0, branch))  # A NaN would spoil the other branch too.
        elif branch in graph.infinity_choices:
            terms.append(weight * branch)
        elif replaces_infinity:
            terms.append(weight * everywhere_finite(branch).clip(-_ALMOST_FLOAT_MAX, _ALMOST_FLOAT_MAX))
        else:
            terms.append(weight * everywhere_finite(branch))
    if not terms:
        return condition * 0.0
    result = sum(terms[1:], terms[0])
    if replaces_infinity and result is not condition:
        graph.infinity_choices[result] = condition, chosen, otherwise
    return result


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


def _is_masked_out(x: PortableTensor) -> PortableTensor:
    """One where `x` is minus infinity, or the sum of a few `-HUGE`. The -1e30 and -3.4e38 that people write are not."""
    result: PortableTensor = positive(x * -1.0 - 0.9 * HUGE) * positive(x + 7 * HUGE)
    if _may_overflow(x):
        result = result + _infinite(x, [-1.0], FLOAT_MAX)
    return result


is_masked_out = elementwise(_is_masked_out, np.isneginf, bool)


def _is_nan(value: Value) -> Value:
    """False, except for a Softmax over a row that is masked out whole. No runtime can be trusted with a real NaN."""
    if not isinstance(value, View):
        return np.asarray(np.isnan(value))
    graph = value.graph
    graph.warn(
        "nan-test-dropped",
        f"{graph.place} tests for NaN, which has no portable form and is taken as false. The model matches as long "
        "as no NaN reaches that point, so keep observations finite, and avoid 0 / 0 and the like before it.",
    )
    cells = value.ids & CELL_MASK
    flags = np.zeros_like(cells)  # Cell zero holds zero.
    for number in np.unique(cells >> POSITION_BITS):
        source = graph.tensors[number]
        if source.op == "Softmax" and _can_be_masked(source.inputs[0]):
            is_empty = _is_masked_out(source.inputs[0].reduce("ReduceMax", len(source.shape)))
            here = cells >> POSITION_BITS == number
            flags[here] = is_empty.cells[(cells[here] & POSITION_MASK) // source.shape[-1]]
    if not flags.any():
        return np.zeros(value.shape, bool)
    return View(graph, value.ids - cells + flags, np.dtype(bool))


def _equal_operator(call: OperatorCall) -> Value:
    a, b = call.inputs
    if isinstance(a, View) and isinstance(b, View) and a.dtype.kind == "f" and np.array_equal(a.ids, b.ids):
        return logical_not(_is_nan(a))
    return equal(a, b)


def _reaching(x: PortableTensor, stops: set[str]) -> list[PortableTensor]:
    """`x` and the tensors before it, as far back as the operators in `stops`."""
    return upstream([x], given={tensor for tensor in upstream([x]) if tensor.op in stops})


def _may_overflow(x: PortableTensor) -> bool:
    """Whether a real infinity can reach `x`, from an observation or from an operator."""
    return any(tensor in x.graph.inputs or tensor.op in NOT_ALWAYS_FINITE for tensor in _reaching(x, _BOUNDED))


def _can_be_masked(scores: PortableTensor) -> bool:
    """Whether minus infinity can reach `scores`, as a constant or as the logarithm of a mask."""
    return _carries_infinite_constant(scores) or any(tensor.op == "Log" for tensor in _reaching(scores, _SQUASHING))


def _carries_infinite_constant(x: PortableTensor) -> bool:
    """Whether an infinite constant, such as a mask's, can reach `x`. In the file it is only `HUGE`."""
    for tensor in _reaching(x, _SQUASHING):
        if any((np.abs(weights) == HUGE).any() for weights in tensor.weights):
            return True
    return False


def _infinite(x: Operand, signs: list[float], limit: float | None = None) -> Any:
    """One where `x` is infinite with one of `signs`. Values beyond `limit` count; by default a scaled `HUGE` does."""
    if not isinstance(x, PortableTensor):
        return np.isin(x, np.multiply(signs, np.inf))
    graph = x.graph
    if x in graph.infinity_choices:
        # This Where has left no infinity in its result, so its branches are tested. nan_to_num is exported so.
        condition, chosen, otherwise = graph.infinity_choices[x]
        result = condition * _infinite(chosen, signs, limit) + (1.0 - condition) * _infinite(otherwise, signs, limit)
    else:
        if not graph.lost_infinities.isdisjoint(_reaching(x, _BOUNDED)):
            graph.warn(
                "infinity-lost",
                f"{graph.place} tests for infinity after a Where or masked_fill, which in the portable form gives a "
                "finite number for it. If the chosen branch can be infinite, test it before the Where.",
            )
        if limit is None:
            limit = _SCALED_HUGE if _carries_infinite_constant(x) else FLOAT_MAX
        result = x.apply("Sign") * 0.0
        for sign in signs:
            result = result + positive(x * sign - limit)
    graph.infinity_tests.add(result)
    return result


def _is_infinite(call: OperatorCall) -> Value:
    signs = []
    if call.get("detect_positive", 1):
        signs.append(1.0)
    if call.get("detect_negative", 1):
        signs.append(-1.0)
    test = functools.partial(_infinite, signs=signs)
    return elementwise(test, test, bool)(call[0])


REWRITES: dict[str, Rewrite] = {
    "And": on_inputs(elementwise(lambda a, b: a * b, np.logical_and, bool)),
    "Cast": lambda call: cast(call[0], np.dtype(helper.tensor_dtype_to_np_dtype(call.attributes["to"]))),
    "CastLike": lambda call: cast(call[0], call[1].dtype),
    "Equal": _equal_operator,
    "Greater": on_inputs(greater),
    "GreaterOrEqual": lambda call: logical_not(greater(call[1], call[0])),
    "IsInf": _is_infinite,
    "IsNaN": on_inputs(_is_nan),
    "Less": lambda call: greater(call[1], call[0]),
    "LessOrEqual": lambda call: logical_not(greater(call[0], call[1])),
    "Not": on_inputs(logical_not),
    "Or": on_inputs(elementwise(lambda a, b: (a + b).clip(high=1.0), np.logical_or, bool)),
    "Where": on_inputs(where),
    "Xor": lambda call: logical_not(equal(call[0], call[1])),
}
