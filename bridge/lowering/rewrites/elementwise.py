"""Plain arithmetic, value by value."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from bridge.arrays import Array
from bridge.lowering.bounds import can_be_zero, value_range
from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.finite_branches import is_zero
from bridge.lowering.graph import TINY, Operand, PortableTensor
from bridge.lowering.pointwise import pointwise
from bridge.lowering.refusals import NoFormError, check_size
from bridge.lowering.values import Value, View, as_value

_MOST_FACTORS = 16
# Stands in for the logarithm of zero in a power: the result is then zero, one or infinite, by the exponent's sign.
_LOG_OF_ZERO = -1e30
# Outside these exponents, a power of `TINY` is already zero or infinite to float32's precision.
_SMALL_EXPONENTS = (-1.05, 0.2)


def elementwise(
    recipe: Callable[..., PortableTensor], fold: Callable[..., Any], dtype: Any = None
) -> Callable[..., Value]:
    """Define an elementwise function. `recipe` makes its nodes, and `fold` is numpy's form, for constant operands."""

    def function(*operands: Value | float) -> Value:
        if any(isinstance(value, View) for value in operands):
            return pointwise(recipe, *operands, dtype=dtype)
        shapes = [as_value(value).shape for value in operands]
        check_size(np.broadcast_shapes(*shapes))
        return np.asarray(fold(*operands))

    return function


def _unary(op: str, fold: Callable[[Array], Any]) -> Callable[..., Value]:
    return elementwise(lambda x: x.apply(op), fold)


def _floor(x: PortableTensor) -> PortableTensor:
    """A product with a rounded reciprocal can fall just short of a whole number, so Floor gets the true quotient."""
    if x not in x.graph.quotients:
        return x.apply("Floor")
    dividend, divisor = x.graph.quotients[x]
    if isinstance(dividend, PortableTensor):
        quotient = dividend / _computed_like(np.asarray(divisor), dividend)
    else:
        assert isinstance(divisor, PortableTensor)
        quotient = _computed_like(dividend, divisor) / divisor
    return quotient.apply("Floor")


def _computed_like(constant: Array, other: PortableTensor) -> PortableTensor:
    """`constant` as a computed tensor that broadcasts with `other`. Div takes no constant in the portable form."""
    if constant.size == 1:
        constant = constant.reshape([1] * len(other.shape))
    elif constant.ndim != len(other.shape):
        constant = constant.reshape(other.shape)
    for_each_row = np.broadcast_to(constant, (other.rows, *constant.shape))
    return other.graph.batched_constant(for_each_row).reshape(constant.shape)


def _magnitude(x: Any) -> Any:
    return x.apply("Abs") if isinstance(x, PortableTensor) else np.abs(x)


def truncated(x: PortableTensor) -> PortableTensor:
    """Rounded toward zero."""
    magnitude = x.apply("Abs")
    if x in x.graph.quotients:
        dividend, divisor = x.graph.quotients[x]
        magnitude = _magnitude(dividend) / _magnitude(divisor)
    return _floor(magnitude) * x.apply("Sign")


def _log(x: PortableTensor) -> PortableTensor:
    if x.op == "Sigmoid":
        # This is how torch exports LogSigmoid. The sigmoid itself would round to zero long before its logarithm ends.
        return (x.inputs[0] * -1.0).apply("Softplus") * -1.0
    return x.apply("Log")


def _maximum(a: Any, b: Any) -> Any:
    return a.maximum(b) if isinstance(a, PortableTensor) else b.maximum(a)


def _minimum(a: Any, b: Any) -> Any:
    return a.minimum(b) if isinstance(a, PortableTensor) else b.minimum(a)


def _power(base: Any, exponent: Operand) -> PortableTensor:
    if not isinstance(exponent, PortableTensor):
        return _constant_power(base, np.asarray(exponent, np.float64))
    if not isinstance(base, PortableTensor):
        if (base < 0).any():
            raise NoFormError("raises a negative number to a computed power, which has no portable form")
        logarithm: Array = np.where(base == 0, _LOG_OF_ZERO, np.log(np.maximum(base, TINY)))
        return (exponent * logarithm).apply("Exp")
    if value_range(base)[0] >= 0:
        return (exponent * _log_for_power(base)).apply("Exp")
    # A negative base has a power only under a whole exponent.
    magnitude = (exponent * _log_for_power(base.apply("Abs"))).apply("Exp")
    is_odd = exponent - (exponent * 0.5).apply("Floor") * 2.0
    return magnitude * _sign_of_power(base, is_odd)


def _log_for_power(magnitude: PortableTensor) -> PortableTensor:
    """The logarithm, with `_LOG_OF_ZERO` at zero."""
    logarithm = magnitude.clip(low=TINY).apply("Log")
    if can_be_zero(magnitude):
        return logarithm + is_zero(magnitude) * _LOG_OF_ZERO
    return logarithm


def _sign_of_power(base: PortableTensor, is_odd: Operand) -> PortableTensor:
    """Minus one for an odd power of a negative number, and one elsewhere."""
    return base.apply("Sign").clip(high=0.0) * is_odd * 2.0 + 1.0


def _constant_power(base: PortableTensor, exponents: Array) -> PortableTensor:
    """Small whole and half powers are products. The others go through the logarithm."""
    exponent = float(exponents.flat[0])
    if (exponents == exponent).all() and (2 * exponent).is_integer() and 0 < abs(exponent) <= _MOST_FACTORS:
        factors = [base] * int(abs(exponent))
        if not exponent.is_integer():
            factors.append(base.apply("Sqrt"))
        product: PortableTensor = reduce(operator.mul, factors)
        return product if exponent > 0 else 1.0 / product
    lowest, highest = _SMALL_EXPONENTS
    if ((lowest < exponents) & (exponents < highest) & (exponents != 0)).any():
        logarithm = _log_for_power(base.apply("Abs"))
    else:
        logarithm = base.apply("Abs").clip(low=TINY).apply("Log")
    magnitude = (logarithm * exponents).apply("Exp")
    is_odd = exponents % 2 == 1
    if not is_odd.any():
        return magnitude
    if (exponents[is_odd] < 0).any():  # The power of zero is infinite, and must not meet a sign of zero.
        return magnitude * _sign_of_power(base, is_odd)
    sign: PortableTensor = base.apply("Sign") * is_odd + ~is_odd
    return magnitude * sign


add = elementwise(operator.add, operator.add)
subtract = elementwise(operator.sub, operator.sub)
multiply = elementwise(operator.mul, operator.mul)
divide = elementwise(operator.truediv, operator.truediv)
maximum = elementwise(_maximum, np.maximum)
minimum = elementwise(_minimum, np.minimum)
power = elementwise(_power, lambda base, exponent: np.power(base, exponent).astype(base.dtype))
floor = elementwise(_floor, np.floor)
truncate = elementwise(truncated, np.trunc)
negate = elementwise(lambda x: x * -1.0, np.negative)
absolute = _unary("Abs", np.abs)
exp = _unary("Exp", np.exp)
log = elementwise(_log, np.log)
sqrt = _unary("Sqrt", np.sqrt)
tanh = _unary("Tanh", np.tanh)
sigmoid = _unary("Sigmoid", lambda x: 1 / (1 + np.exp(-x)))
relu = _unary("Relu", lambda x: np.maximum(x, 0))
_integer_divide = elementwise(lambda a, b: truncated(a / b), lambda a, b: (a - np.fmod(a, b)) // b)
_modulo = elementwise(lambda a, b: a - _floor(a / b) * b, np.mod)
_remainder = elementwise(lambda a, b: a - truncated(a / b) * b, np.fmod)


def clip(x: Value, low: Value | float | None = None, high: Value | float | None = None) -> Value:
    """`x` within the bounds that are given."""
    if low is not None:
        x = maximum(x, low)
    if high is not None:
        x = minimum(x, high)
    return x


def _clip(call: OperatorCall) -> Value:
    return clip(call[0], call.get("min", call.optional(1)), call.get("max", call.optional(2)))


def _div(call: OperatorCall) -> Value:
    if call[0].dtype.kind in "iu":
        return _integer_divide(call[0], call[1])
    return divide(call[0], call[1])


def _mod(call: OperatorCall) -> Value:
    if call.get("fmod"):
        return _remainder(call[0], call[1])
    return _modulo(call[0], call[1])


def on_inputs(function: Callable[..., Value]) -> Rewrite:
    """The rewrite of an operator that has no attributes."""
    return lambda call: function(*call.inputs)


REWRITES: dict[str, Rewrite] = {
    "Abs": on_inputs(absolute),
    "Add": on_inputs(add),
    "Ceil": lambda call: negate(floor(negate(call[0]))),
    "Clip": _clip,
    "Cos": on_inputs(_unary("Cos", np.cos)),
    "Div": _div,
    "Exp": on_inputs(exp),
    "Floor": on_inputs(floor),
    "Log": on_inputs(log),
    "Max": lambda call: reduce(maximum, call.inputs),
    "Mean": lambda call: divide(reduce(add, call.inputs), len(call.inputs)),
    "Min": lambda call: reduce(minimum, call.inputs),
    "Mod": _mod,
    "Mul": on_inputs(multiply),
    "Neg": on_inputs(negate),
    "Pow": on_inputs(power),
    "Reciprocal": on_inputs(_unary("Reciprocal", np.reciprocal)),
    "Relu": on_inputs(relu),
    "Sigmoid": on_inputs(sigmoid),
    "Sign": on_inputs(_unary("Sign", np.sign)),
    "Sin": on_inputs(_unary("Sin", np.sin)),
    # The guard pass rewrites Softplus where it could overflow.
    "Softplus": on_inputs(_unary("Softplus", lambda x: np.logaddexp(x, 0))),
    "Sqrt": on_inputs(sqrt),
    "Sub": on_inputs(subtract),
    "Sum": lambda call: reduce(add, call.inputs),
    "Tanh": on_inputs(tanh),
}
