"""Operators that work value by value: arithmetic, activations, logic and copies."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bridge.lowering.refusals import NoFormError
from bridge.lowering.rewrites import elementwise, logic
from bridge.lowering.rewrites.elementwise import add, divide, multiply, negate, subtract
from bridge.lowering.rewrites.table import onnx_operator
from bridge.lowering.values import Value, View, as_value, broadcast, concatenate, retype, stack


def _same_as(op: str) -> Callable[..., Any]:
    """The rewrite of an operator that takes the same inputs as ONNX's `op`."""
    return functools.partial(onnx_operator, op)


def _add(a: Value, b: Value | float, alpha: float = 1) -> Value:
    if alpha != 1:
        b = multiply(b, alpha)
    total = add(a, b)
    # Two booleans add up to 2, which the cast to the result's type must see.
    return retype(total, np.int64) if total.dtype.kind == "b" else total


def _subtract(a: Value | float, b: Value | float, alpha: float = 1) -> Value:
    if alpha != 1:
        b = multiply(b, alpha)
    return subtract(a, b)


def _divide(a: Value, b: Value | float, rounding_mode: str | None = None) -> Value:
    quotient = divide(a, b)
    if rounding_mode == "trunc":
        return elementwise.truncate(quotient)
    if rounding_mode == "floor":
        return elementwise.floor(quotient)
    return quotient


def _round(x: Value, decimals: int = 0) -> Value:
    scale = 10.0**decimals
    return divide(onnx_operator("Round", multiply(x, scale)), scale)


def _elu(x: Value, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Any:
    if input_scale != 1:
        below = onnx_operator("Elu", multiply(elementwise.minimum(x, 0.0), input_scale), alpha=float(alpha))
        return multiply(add(elementwise.relu(x), below), scale)
    if scale != 1:
        return onnx_operator("Selu", x, alpha=float(alpha), gamma=float(scale))
    return onnx_operator("Elu", x, alpha=float(alpha))


def _softplus(x: Value, beta: float = 1.0, threshold: float = 20.0) -> Value:
    smooth = divide(onnx_operator("Softplus", multiply(x, beta)), beta)
    if threshold >= 15:  # From here on, float32 cannot tell the two sides apart.
        return smooth
    return logic.where(logic.greater(multiply(x, beta), threshold), x, smooth)


def _logical(op: str) -> Callable[..., Any]:
    """The rewrite of a logical operator, which takes any value other than zero as true."""

    def rewrite(*operands: Value | float) -> Any:
        return onnx_operator(op, *map(logic.as_bool, operands))

    return rewrite


def _is_one_bit(value: Value | int) -> bool:
    if isinstance(value, View):
        return value.dtype.kind == "b"
    return bool(np.isin(value, (0, 1)).all())


def _bitwise(op: str) -> Callable[..., Any]:
    """The rewrite of `&`, `|`, `^` or `~`. On booleans, they are the logical operators."""

    def rewrite(*operands: Any) -> Any:
        if not all(map(_is_one_bit, operands)):
            raise NoFormError("works on the bits of integers, but only booleans have a portable form")
        return _logical(op)(*operands)

    return rewrite


def _fill(target: Value, value: Value | float, *_: Any) -> Value:
    return broadcast(as_value(value), target.shape)


def _masked_fill(x: Value, mask: Value, value: Value | float) -> Value:
    if not isinstance(value, View):
        value = np.asarray(value).astype(x.dtype)
    return logic.where(mask, value, x)


# torch's name for each of these ONNX operators is the same, in lower case.
_SAME_NAME = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Mish Mul Neg Pow Reciprocal Relu Sigmoid "
    "Sign Sin Sinh Sqrt Tan Tanh IsInf IsNaN"
)
REWRITES: dict[str, Callable[..., Any]] = {
    **{op.lower(): _same_as(op) for op in _SAME_NAME.split()},
    # Copies.
    "_to_copy": lambda x, **_: x,
    "clone": lambda x, **_: x,
    "copy": _fill,
    "fill": _fill,
    "zero": lambda x: _fill(x, 0),
    "cat": lambda parts, dim=0: concatenate(parts, dim),
    "stack": stack,
    # Arithmetic.
    "add": _add,
    "sub": _subtract,
    "rsub": lambda a, b, alpha=1: _subtract(b, a, alpha),
    "div": _divide,
    "floor_divide": lambda a, b: _divide(a, b, "floor"),
    "remainder": _same_as("Mod"),
    "fmod": lambda a, b: onnx_operator("Mod", a, b, fmod=1),
    "round": _round,
    "trunc": elementwise.truncate,
    "sgn": _same_as("Sign"),
    "rsqrt": lambda x: onnx_operator("Reciprocal", elementwise.sqrt(x)),
    "exp2": lambda x: elementwise.power(2.0, x),
    "expm1": lambda x: subtract(elementwise.exp(x), 1.0),
    "log1p": lambda x: elementwise.log(add(x, 1.0)),
    "log2": lambda x: divide(elementwise.log(x), math.log(2)),
    "log10": lambda x: divide(elementwise.log(x), math.log(10)),
    "erfc": lambda x: subtract(1.0, onnx_operator("Erf", x)),
    "maximum": elementwise.maximum,
    "minimum": elementwise.minimum,
    "clamp": elementwise.clip,
    "clamp_max": elementwise.minimum,
    "clamp_min": elementwise.maximum,
    # Activations.
    "_prelu_kernel": _same_as("PRelu"),
    "celu": lambda x, alpha=1.0: onnx_operator("Celu", x, alpha=float(alpha)),
    "elu": _elu,
    "gelu": lambda x, approximate="none": onnx_operator("Gelu", x, approximate=approximate),
    "hardsigmoid": lambda x: onnx_operator("HardSigmoid", x, alpha=1 / 6),
    "hardswish": _same_as("HardSwish"),
    "hardtanh": lambda x, low=-1.0, high=1.0: elementwise.clip(x, low, high),
    "leaky_relu": lambda x, slope=0.01: onnx_operator("LeakyRelu", x, alpha=float(slope)),
    "log_sigmoid": lambda x: negate(onnx_operator("Softplus", negate(x))),
    "silu": _same_as("Swish"),
    "softplus": _softplus,
    "_softmax": lambda x, dim, _: onnx_operator("Softmax", x, axis=dim),
    "_log_softmax": lambda x, dim, _: onnx_operator("LogSoftmax", x, axis=dim),
    # Logic.
    "eq": _same_as("Equal"),
    "ne": lambda a, b: logic.logical_not(onnx_operator("Equal", a, b)),
    "gt": _same_as("Greater"),
    "ge": _same_as("GreaterOrEqual"),
    "lt": _same_as("Less"),
    "le": _same_as("LessOrEqual"),
    "logical_and": _logical("And"),
    "logical_not": _logical("Not"),
    "logical_or": _logical("Or"),
    "logical_xor": _logical("Xor"),
    "bitwise_and": _bitwise("And"),
    "bitwise_not": _bitwise("Not"),
    "bitwise_or": _bitwise("Or"),
    "bitwise_xor": _bitwise("Xor"),
    "masked_fill": _masked_fill,
    "where": _same_as("Where"),
}
