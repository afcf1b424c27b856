"""Activations and other functions of one value, spelled out where a Unity runtime lacks or miscomputes them."""

import functools
import math
from collections.abc import Callable, Sequence

from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.graph import Operand, PortableTensor
from bridge.lowering.pointwise import pointwise
from bridge.lowering.rewrites.logic import positive
from bridge.lowering.values import Value

# Abramowitz and Stegun 7.1.26 (error under 1.5e-7) and 4.4.49 (under 2e-8), highest power first.
_ERF = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
_ATAN = (
    0.0028662257,
    -0.0161657367,
    0.0429096138,
    -0.07528964,
    0.1065626393,
    -0.1420889944,
    0.1999355085,
    -0.3333314528,
)


def _polynomial(x: PortableTensor, coefficients: Sequence[float]) -> PortableTensor:
    """The polynomial with these coefficients and no constant term."""
    total = x * coefficients[0]
    for coefficient in coefficients[1:]:
        total = (total + coefficient) * x
    return total


def _erf(x: PortableTensor) -> PortableTensor:
    t = 1.0 / (x.apply("Abs") * 0.3275911 + 1.0)
    tail = _polynomial(t, _ERF) * (x * x * -1.0).apply("Exp")
    return (1.0 - tail) * x.apply("Sign")


def _atan(x: PortableTensor) -> PortableTensor:
    """The polynomial holds up to one. Above that, atan(x) is pi / 2 - atan(1 / x)."""
    magnitude = x.apply("Abs")
    reduced = magnitude.clip(high=1.0) / magnitude.clip(low=1.0)
    angle = (_polynomial(reduced * reduced, _ATAN) + 1.0) * reduced
    is_above_one = positive(magnitude - 1.0)
    angle = angle + is_above_one * (angle * -2.0 + math.pi / 2)
    return angle * x.apply("Sign")


def _asin(x: PortableTensor) -> PortableTensor:
    """By the half angle, which does not divide by zero at -1 and 1."""
    cosine = ((1.0 - x) * (x + 1.0)).apply("Sqrt")
    return _atan(x / (cosine + 1.0)) * 2.0


def _asinh(x: PortableTensor) -> PortableTensor:
    magnitude = (x.apply("Abs") + (x * x + 1.0).apply("Sqrt")).apply("Log")
    return magnitude * x.apply("Sign")


def _gelu(x: PortableTensor, approximate: str) -> PortableTensor:
    if approximate == "tanh":
        cubic = x * (x * x * 0.044715 + 1.0)
        erf = (cubic * math.sqrt(2 / math.pi)).apply("Tanh")
    else:
        erf = _erf(x * math.sqrt(0.5))
    return (erf + 1.0) * x * 0.5


def _round(x: PortableTensor) -> PortableTensor:
    """Round to the nearest whole number. Halves go to the even neighbor."""
    below = x.apply("Floor")
    side_of_half = (x - below - 0.5).apply("Sign")
    is_odd = below - (below * 0.5).apply("Floor") * 2.0
    return below + positive(side_of_half * 2.0 + is_odd)


def _prelu(x: PortableTensor, slope: Operand) -> PortableTensor:
    return x.apply("Relu") + x.clip(high=0.0) * slope


def _selu(x: PortableTensor, alpha: float, gamma: float) -> PortableTensor:
    return x.apply("Selu", alpha=alpha, gamma=gamma)


def _shrink(x: PortableTensor, bias: float, lambd: float) -> PortableTensor:
    is_outside = positive(x.apply("Abs") - lambd)
    return is_outside * (x - x.apply("Sign") * bias)


def _rewrite(function: Callable[..., PortableTensor], **defaults: object) -> Rewrite:
    """The rewrite that passes `function` the node's inputs, then the attributes named in `defaults`."""

    def rewrite(call: OperatorCall) -> Value:
        attributes = {name: call.get(name, default) for name, default in defaults.items()}
        return pointwise(functools.partial(function, **attributes), *call.inputs)

    return rewrite


REWRITES: dict[str, Rewrite] = {
    "Acos": _rewrite(lambda x: math.pi / 2 - _asin(x)),
    "Acosh": _rewrite(lambda x: (x + (x * x - 1.0).apply("Sqrt")).apply("Log")),
    "Asin": _rewrite(_asin),
    "Asinh": _rewrite(_asinh),
    "Atan": _rewrite(_atan),
    "Atanh": _rewrite(lambda x: ((x + 1.0) / (1.0 - x)).apply("Log") * 0.5),
    "Celu": _rewrite(lambda x, alpha: (x / alpha).apply("Elu", alpha=1.0) * alpha, alpha=1.0),
    "Cosh": _rewrite(lambda x: (x.apply("Exp") + (x * -1.0).apply("Exp")) * 0.5),
    "Elu": _rewrite(lambda x, alpha: x.apply("Elu", alpha=alpha), alpha=1.0),
    "Erf": _rewrite(_erf),
    "Gelu": _rewrite(_gelu, approximate="none"),
    "HardSigmoid": _rewrite(lambda x, alpha, beta: (x * alpha + beta).clip(0.0, 1.0), alpha=0.2, beta=0.5),
    "HardSwish": _rewrite(lambda x: (x / 6.0 + 0.5).clip(0.0, 1.0) * x),
    "LeakyRelu": _rewrite(lambda x, alpha: x.apply("LeakyRelu", alpha=alpha), alpha=0.01),
    "Mish": _rewrite(lambda x: x * x.apply("Softplus").apply("Tanh")),
    "PRelu": _rewrite(_prelu),
    "Round": _rewrite(_round),
    "Selu": _rewrite(_selu, alpha=1.67326319217682, gamma=1.05070102214813),
    "Shrink": _rewrite(_shrink, bias=0.0, lambd=0.5),
    "Sinh": _rewrite(lambda x: (x.apply("Exp") - (x * -1.0).apply("Exp")) * 0.5),
    "Softsign": _rewrite(lambda x: x / (x.apply("Abs") + 1.0)),
    "Swish": _rewrite(lambda x, alpha: (x * alpha).apply("Sigmoid") * x, alpha=1.0),
    "Tan": _rewrite(lambda x: x.apply("Sin") / x.apply("Cos")),
    "ThresholdedRelu": _rewrite(lambda x, alpha: positive(x - alpha) * x, alpha=1.0),
}
