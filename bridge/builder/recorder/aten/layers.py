"""Dense layers, matrix products and normalization."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bridge.lowering.rewrites import norms, products
from bridge.lowering.rewrites.elementwise import add, multiply
from bridge.lowering.rewrites.table import onnx_operator
from bridge.lowering.values import Value, View, move_axis, reshape


def _linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    if not isinstance(weight, View) and weight.ndim == 2 and not isinstance(bias, View):
        if bias is not None:
            bias = np.broadcast_to(bias, len(weight))
        return products.linear(x, weight, bias)
    product = products.matmul(x, move_axis(weight, 0, -1))
    return product if bias is None else add(product, bias)


def _add_product(c: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1) -> Any:
    """`beta * c + alpha * (a @ b)`. With a `beta` of zero, torch does not read `c`, which may hold anything."""
    if a.ndim == b.ndim == 2:
        return onnx_operator("Gemm", a, b, c if beta else None, alpha=alpha, beta=beta)
    product = multiply(products.matmul(a, b), alpha)
    return add(product, multiply(c, beta)) if beta else product


def _scale_and_shift(x: Value, weight: Value | None, bias: Value | None, shape: Sequence[int]) -> Value:
    if weight is not None:
        x = multiply(x, reshape(weight, shape))
    return x if bias is None else add(x, reshape(bias, shape))


def _layer_norm(
    x: Value, shape: list[int], weight: Value | None = None, bias: Value | None = None, epsilon: float = 1e-5, *_: bool
) -> Value:
    standardized = norms.standardize(x, range(x.ndim - len(shape), x.ndim), epsilon)
    return _scale_and_shift(standardized, weight, bias, shape)


def _group_norm(
    x: Value, groups: int, weight: Value | None = None, bias: Value | None = None, epsilon: float = 1e-5, *_: bool
) -> Value:
    standardized = norms.standardize_groups(x, groups, epsilon)
    return _scale_and_shift(standardized, weight, bias, norms.channel_shape(x))


def _batch_norm(
    x: Value,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    _momentum: float,
    epsilon: float,
    *_: bool,
) -> Any:
    scale = np.ones(x.shape[1]) if weight is None else weight
    shift = np.zeros(x.shape[1]) if bias is None else bias
    return onnx_operator("BatchNormalization", x, scale, shift, mean, variance, epsilon=epsilon, training_mode=training)


def _instance_norm(
    x: Value,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    use_input_stats: bool,
    _momentum: float,
    epsilon: float,
    *_: bool,
) -> Any:
    if use_input_stats:
        return _group_norm(x, x.shape[1], weight, bias, epsilon)
    return _batch_norm(x, weight, bias, mean, variance, training=False, _momentum=0.0, epsilon=epsilon)


REWRITES: dict[str, Callable[..., Any]] = {
    "linear": _linear,
    "bmm": products.matmul,
    "dot": products.matmul,
    "matmul": products.matmul,
    "mm": products.matmul,
    "mv": products.matmul,
    "addmm": _add_product,
    "addmv": _add_product,
    "baddbmm": _add_product,
    "batch_norm": _batch_norm,
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "layer_norm": _layer_norm,
}
