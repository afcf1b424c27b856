"""Plain arithmetic, value by value."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from bridge.arrays import Array
from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.graph import Operand, PortableTensor, check_size
from bridge.lowering.pointwise import pointwise
from bridge.lowering.values import Value, View


def elementwise(
    recipe: Callable[..., PortableTensor], fold: Callable[..., Any], dtype: Any = None
) -> Callable[..., Value]:
    """A function of values that uses `recipe` if any is computed, and numpy's `fold` if none is."""

    def function(*operands: Value | float) -> Value:
        if any(isinstance(value, View) for value in operands):
            return pointwise(recipe, *operands, dtype=dtype)
        check_size(np.broadcast_shapes(*(np.shape(value) for value in operands if not isinstance(value, View))))
        return np.asarray(fold(*operands))

    return function


def _unary(op: str, fold: Callable[[Array], Any]) -> Callable[..., Value]:
    return elementwise(lambda x: x.apply(op), fold)


def floor_of(x: PortableTensor) -> PortableTensor:
    """A product with a rounded reciprocal can fall just short of a whole number, so Floor gets the true quotient."""
    if x in x.graph.quotients:
        dividend, divisor = x.graph.quotients[x]
        if divisor.size > 1:
            divisor = divisor.reshape(dividend.shape) if divisor.ndim != len(dividend.shape) else divisor
        else:
            divisor = divisor.reshape([1] * len(dividend.shape))
        divisors = np.broadcast_to(divisor, (dividend.rows, *divisor.shape))
        x = dividend / x.graph.batched_constant(divisors).reshape(divisor.shape)
    return x.apply("Floor")


def truncated(x: PortableTensor) -> PortableTensor:
    """Rounded toward zero."""
    magnitude = x.apply("Abs")
    if x in x.graph.quotients:
        dividend, divisor = x.graph.quotients[x]
        magnitude = dividend.apply("Abs") / np.abs(divisor)
    return floor_of(magnitude) * x.apply("Sign")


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
    if isinstance(exponent, PortableTensor):
        logarithm = (
            base.clip(low=1e-37).apply("Log") if isinstance(base, PortableTensor) else np.log(np.maximum(base, 1e-37))
        )
        return (exponent * logarithm).apply("Exp")
    powers = np.asarray(exponent, np.float64)
    first = float(powers.flat[0])
    if (powers == first).all() and (2 * first).is_integer() and 0 < abs(first) <= 16:
        factors = [base] * int(abs(first))
        if not first.is_integer():
            factors.append(base.apply("Sqrt"))
        product: PortableTensor = reduce(operator.mul, factors)
        return product if first > 0 else 1.0 / product
    magnitude: PortableTensor = (base.apply("Abs").clip(low=1e-37).apply("Log") * powers).apply("Exp")
    odd = powers % 2 == 1
    return magnitude * (base.apply("Sign") * odd + ~odd) if odd.any() else magnitude


add = elementwise(operator.add, operator.add)
subtract = elementwise(operator.sub, operator.sub)
multiply = elementwise(operator.mul, operator.mul)
divide = elementwise(operator.truediv, operator.truediv)
maximum = elementwise(_maximum, np.maximum)
minimum = elementwise(_minimum, np.minimum)
power = elementwise(_power, lambda base, exponent: np.power(base, exponent).astype(base.dtype))
floor = elementwise(floor_of, np.floor)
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
_modulo = elementwise(lambda a, b: a - floor_of(a / b) * b, np.mod)
_remainder = elementwise(lambda a, b: a - truncated(a / b) * b, np.fmod)


def _clip(call: OperatorCall) -> Value:
    value = call[0]
    for index, name, bound_by in ((1, "min", maximum), (2, "max", minimum)):
        if (bound := call.get(name, call.optional(index))) is not None:
            value = bound_by(value, bound)
    return value


def plain(function: Callable[..., Value]) -> Rewrite:
    """The rewrite of an operator that has no attributes."""
    return lambda call: function(*call.inputs)


REWRITES: dict[str, Rewrite] = {
    "Abs": plain(absolute),
    "Add": plain(add),
    "Ceil": lambda call: negate(floor(negate(call[0]))),
    "Clip": _clip,
    "Cos": plain(_unary("Cos", np.cos)),
    "Div": lambda call: (_integer_divide if call[0].dtype.kind in "iu" else divide)(call[0], call[1]),
    "Exp": plain(exp),
    "Floor": plain(floor),
    "Log": plain(log),
    "Max": lambda call: reduce(maximum, call.inputs),
    "Mean": lambda call: divide(reduce(add, call.inputs), len(call.inputs)),
    "Min": lambda call: reduce(minimum, call.inputs),
    "Mod": lambda call: (_remainder if call.get("fmod") else _modulo)(call[0], call[1]),
    "Mul": plain(multiply),
    "Neg": plain(negate),
    "Pow": plain(power),
    "Reciprocal": plain(_unary("Reciprocal", np.reciprocal)),
    "Relu": plain(relu),
    "Sigmoid": plain(sigmoid),
    "Sign": plain(_unary("Sign", np.sign)),
    "Sin": plain(_unary("Sin", np.sin)),
    # The guard pass rewrites Softplus where it could overflow.
    "Softplus": plain(_unary("Softplus", lambda x: np.logaddexp(x, 0))),
    "Sqrt": plain(sqrt),
    "Sub": plain(subtract),
    "Sum": lambda call: reduce(add, call.inputs),
    "Tanh": plain(tanh),
}
