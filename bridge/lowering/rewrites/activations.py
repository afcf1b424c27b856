"""Activations and other functions of one value, spelled out where a Unity runtime lacks or miscomputes them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.graph import PortableTensor
from bridge.lowering.pointwise import pointwise
from bridge.lowering.rewrites.logic import positive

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
    tail = _polynomial(1.0 / (x.apply("Abs") * 0.3275911 + 1.0), _ERF) * (x * x * -1.0).apply("Exp")
    return (1.0 - tail) * x.apply("Sign")


def _atan(x: PortableTensor) -> PortableTensor:
    magnitude = x.apply("Abs")
    reduced = magnitude.clip(high=1.0) / magnitude.clip(low=1.0)
    angle = (_polynomial(reduced * reduced, _ATAN) + 1.0) * reduced
    return (angle + positive(magnitude - 1.0) * (angle * -2.0 + math.pi / 2)) * x.apply("Sign")


def _asin(x: PortableTensor) -> PortableTensor:
    return _atan(x / (((1.0 - x) * (x + 1.0)).apply("Sqrt") + 1.0)) * 2.0


def _asinh(x: PortableTensor) -> PortableTensor:
    return (x.apply("Abs") + (x * x + 1.0).apply("Sqrt")).apply("Log") * x.apply("Sign")


def _gelu(x: PortableTensor, approximate: str) -> PortableTensor:
    if approximate == "tanh":
        return ((x * (x * x * 0.044715 + 1.0) * math.sqrt(2 / math.pi)).apply("Tanh") + 1.0) * x * 0.5
    return (_erf(x * math.sqrt(0.5)) + 1.0) * x * 0.5


def _round(x: PortableTensor) -> PortableTensor:
    """Halves go to the even neighbor."""
    below = x.apply("Floor")
    side = (x - below - 0.5).apply("Sign")
    odd = below - (below * 0.5).apply("Floor") * 2.0
    return below + positive(side * 2.0 + odd)


def _prelu(x: Any, slope: Any) -> Any:
    return x.apply("Relu") + x.clip(high=0.0) * slope


def _shrink(x: PortableTensor, bias: float, lambd: float) -> PortableTensor:
    return positive(x.apply("Abs") - lambd) * (x - x.apply("Sign") * bias)


def _recipe(function: Callable[..., PortableTensor], **defaults: object) -> Rewrite:
    """The rewrite that passes `function` the node's inputs, then the attributes named in `defaults`."""

    def rewrite(call: OperatorCall) -> Any:
        settings = [call.get(name, default) for name, default in defaults.items()]
        return pointwise(lambda *operands: function(*operands, *settings), *call.inputs)

    return rewrite


REWRITES: dict[str, Rewrite] = {
    "Acos": _recipe(lambda x: math.pi / 2 - _asin(x)),
    "Acosh": _recipe(lambda x: (x + (x * x - 1.0).apply("Sqrt")).apply("Log")),
    "Asin": _recipe(_asin),
    "Asinh": _recipe(_asinh),
    "Atan": _recipe(_atan),
    "Atanh": _recipe(lambda x: ((x + 1.0) / (1.0 - x)).apply("Log") * 0.5),
    "Celu": _recipe(lambda x, alpha: (x / alpha).apply("Elu", alpha=1.0) * alpha, alpha=1.0),
    "Cosh": _recipe(lambda x: (x.apply("Exp") + (x * -1.0).apply("Exp")) * 0.5),
    "Elu": _recipe(lambda x, alpha: x.apply("Elu", alpha=alpha), alpha=1.0),
    "Erf": _recipe(_erf),
    "Gelu": _recipe(_gelu, approximate="none"),
    "HardSigmoid": _recipe(lambda x, alpha, beta: (x * alpha + beta).clip(0.0, 1.0), alpha=0.2, beta=0.5),
    "HardSwish": _recipe(lambda x: (x / 6.0 + 0.5).clip(0.0, 1.0) * x),
    "LeakyRelu": _recipe(lambda x, alpha: x.apply("LeakyRelu", alpha=alpha), alpha=0.01),
    "Mish": _recipe(lambda x: x * x.apply("Softplus").apply("Tanh")),
    "PRelu": _recipe(_prelu),
    "Round": _recipe(_round),
    "Selu": _recipe(
        lambda x, alpha, gamma: x.apply("Selu", alpha=alpha, gamma=gamma),
        alpha=1.67326319217682,
        gamma=1.05070102214813,
    ),
    "Shrink": _recipe(_shrink, bias=0.0, lambd=0.5),
    "Sinh": _recipe(lambda x: (x.apply("Exp") - (x * -1.0).apply("Exp")) * 0.5),
    "Softsign": _recipe(lambda x: x / (x.apply("Abs") + 1.0)),
    "Swish": _recipe(lambda x, alpha: (x * alpha).apply("Sigmoid") * x, alpha=1.0),
    "Tan": _recipe(lambda x: x.apply("Sin") / x.apply("Cos")),
    "ThresholdedRelu": _recipe(lambda x, alpha: positive(x - alpha) * x, alpha=1.0),
}
