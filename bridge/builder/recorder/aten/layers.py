"""Dense layers, convolutions, pools, resizing and normalization."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from bridge.lowering.graph import NoFormError
from bridge.lowering.rewrites import norms, products, reductions, resize
from bridge.lowering.rewrites.elementwise import add, multiply
from bridge.lowering.rewrites.table import onnx_operator
from bridge.lowering.values import (
    Value,
    View,
    move_axis,
    pick,
    reshape,
)


def _linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    if not isinstance(weight, View) and weight.ndim == 2 and not isinstance(bias, View):
        return products.linear(x, weight, None if bias is None else np.broadcast_to(bias, len(weight)))
    product = products.matmul(x, move_axis(weight, 0, -1))
    return product if bias is None else add(product, bias)


def _add_product(c: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1) -> Any:
    if a.ndim == b.ndim == 2:
        return onnx_operator("Gemm", a, b, c if beta else None, alpha=alpha, beta=beta)
    product = multiply(products.matmul(a, b), alpha)
    return add(product, multiply(c, beta)) if beta else product


def _for_each_axis(setting: int | Sequence[int], axes: int) -> list[int]:
    return [int(size) for size in np.resize(setting, axes)]


def _convolution(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    _output_padding: list[int],
    groups: int,
    *_: bool,
) -> Any:
    if transposed:
        raise NoFormError("is a transposed convolution, which has no portable form")
    axes = x.ndim - 2
    strides, pads, dilations = (_for_each_axis(setting, axes) for setting in (stride, padding, dilation))
    return onnx_operator("Conv", x, weight, bias, strides=strides, pads=pads * 2, dilations=dilations, group=groups)


def _pool(op: str, axes: int, x: Value, kernel: Any, stride: Any, padding: Any, **attributes: Any) -> Any:
    return onnx_operator(
        op,
        x if x.ndim == axes + 2 else pick(x, np.s_[:, None]),
        kernel_shape=_for_each_axis(kernel, axes),
        strides=_for_each_axis(stride or kernel, axes),
        pads=_for_each_axis(padding, axes) * 2,
        **attributes,
    )


def _max_pool(
    axes: int, x: Value, kernel: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Any:
    dilations = _for_each_axis(dilation, axes)
    return _pool("MaxPool", axes, x, kernel, stride, padding, dilations=dilations, ceil_mode=int(ceil_mode))


def _average_pool(
    axes: int,
    x: Value,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Any:
    if divisor is not None:
        raise NoFormError("has a divisor_override, which has no portable form")
    settings = {"ceil_mode": int(ceil_mode), "count_include_pad": count_include_pad}
    return _pool("AveragePool", axes, x, kernel, stride, padding, **settings)


def _adaptive_pool(op: str, x: Value, sizes: list[int]) -> Any:
    old_sizes = x.shape[-len(sizes) :]
    reduction = reductions.largest if op == "MaxPool" else reductions.mean
    if math.prod(sizes) == 1:
        return reduction(x, range(x.ndim - len(sizes), x.ndim))
    if all(old % new == 0 for old, new in zip(old_sizes, sizes, strict=True)):
        return _pool(op, len(sizes), x, [old // new for old, new in zip(old_sizes, sizes, strict=True)], (), 0)
    for axis, (old, new) in enumerate(zip(old_sizes, sizes, strict=True), x.ndim - len(sizes)):
        starts = np.arange(new) * old // new
        ends = -(-np.arange(1, new + 1) * old // new)
        inside = (np.arange(old) >= starts[:, None]) & (np.arange(old) < ends[:, None])
        if op == "MaxPool":
            x = resize.largest_in_windows(x, axis, inside)
        else:
            x = resize.resample(x, axis, inside / inside.sum(1, keepdims=True))
    return x


def _interpolate(
    mode: str, x: Value, sizes: list[int] | None, align_corners: bool, *scales: Any, **settings: Any
) -> Value:
    """Interpolation treats each axis alone, and torch gives that axis' weights if it resizes an identity matrix."""
    if scales and isinstance(scales[0], list):
        scales = tuple(scales[0])
    for index, old in enumerate(x.shape[2:]):
        scale = scales[index] if index < len(scales) else None
        new = sizes[index] if sizes else int(old * scale)  # type: ignore[operator]
        identity = torch.eye(old)[None, :, None]
        weights = getattr(torch.ops.aten, mode)(identity, [1, new], align_corners, None, scale)
        x = resize.resample(x, 2 + index, weights[0, :, 0].numpy().T)
    return x


def _pad(x: Value, widths: list[int], value: float = 0) -> Any:
    """torch lists the widths from the last axis backward."""
    axes = list(range(x.ndim - 1, x.ndim - 1 - len(widths) // 2, -1))
    return onnx_operator("Pad", x, pads=[*widths[::2], *widths[1::2]], axes=axes, value=value)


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
    standardized = reshape(norms.standardize(reshape(x, (x.shape[0], groups, -1)), [2], epsilon), x.shape)
    return _scale_and_shift(standardized, weight, bias, norms.channel_shape(x))


def _batch_norm(
    x: Value, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, _: float, epsilon: float, *__: bool
) -> Any:
    scale = np.ones(x.shape[1]) if weight is None else weight
    shift = np.zeros(x.shape[1]) if bias is None else bias
    return onnx_operator("BatchNormalization", x, scale, shift, mean, variance, epsilon=epsilon, training_mode=training)


def _instance_norm(
    x: Value, weight: Any, bias: Any, mean: Any, variance: Any, own_stats: bool, _: float, epsilon: float, *__: bool
) -> Any:
    if own_stats:
        return _group_norm(x, x.shape[1], weight, bias, epsilon)
    return _batch_norm(x, weight, bias, mean, variance, False, 0.0, epsilon)


REWRITES: dict[str, Callable[..., Any]] = {
    "constant_pad_nd": _pad,
    "linear": _linear,
    **dict.fromkeys(("bmm", "dot", "matmul", "mm", "mv"), products.matmul),
    **dict.fromkeys(("addmm", "addmv", "baddbmm"), _add_product),
    **dict.fromkeys(("_convolution", "convolution"), _convolution),
    **{f"max_pool{axes}d": functools.partial(_max_pool, axes) for axes in (1, 2, 3)},
    **{f"max_pool{axes}d_with_indices": functools.partial(_max_pool, axes) for axes in (1, 2, 3)},
    **{f"avg_pool{axes}d": functools.partial(_average_pool, axes) for axes in (1, 2, 3)},
    **{f"adaptive_max_pool{axes}d": functools.partial(_adaptive_pool, "MaxPool") for axes in (2, 3)},
    **{f"_adaptive_avg_pool{axes}d": functools.partial(_adaptive_pool, "AveragePool") for axes in (2, 3)},
    **{
        f"upsample_{mode}": functools.partial(_interpolate, "upsample_bilinear2d")
        for mode in ("linear1d", "trilinear3d")
    },
    **{
        name: functools.partial(_interpolate, name)
        for name in ("upsample_bilinear2d", "upsample_bicubic2d", "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa")
    },
    "batch_norm": _batch_norm,
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "layer_norm": _layer_norm,
}
