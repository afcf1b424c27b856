"""Convolutions, pools, resizing and padding."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from bridge.lowering.refusals import NoFormError
from bridge.lowering.rewrites.reductions import reduce_max, reduce_mean
from bridge.lowering.rewrites.resize import pool_axis, resample
from bridge.lowering.rewrites.table import onnx_operator
from bridge.lowering.values import Value, expand_dims


def _for_each_axis(setting: int | Sequence[int], axes: int) -> list[int]:
    """A kernel size, stride or the like, for which torch lets one number stand for all the axes."""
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
    strides = _for_each_axis(stride, axes)
    pads = _for_each_axis(padding, axes) * 2  # ONNX lists those before, and then those after.
    dilations = _for_each_axis(dilation, axes)
    return onnx_operator("Conv", x, weight, bias, strides=strides, pads=pads, dilations=dilations, group=groups)


def _pool(op: str, axes: int, x: Value, kernel: Any, stride: Any, padding: Any, **attributes: Any) -> Any:
    """ONNX's pool `op` over the last `axes` axes."""
    if x.ndim != axes + 2:
        # torch takes this for one image with no batch axis, but its channels are the agents.
        x = expand_dims(x, 1)
    return onnx_operator(
        op,
        x,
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
    """ONNX's pool `op`, with the windows that give the last axes these `sizes`."""
    axes = range(x.ndim - len(sizes), x.ndim)
    if math.prod(sizes) == 1:
        return reduce_max(x, axes) if op == "MaxPool" else reduce_mean(x, axes)
    kernel, left_over = np.divmod(x.shape[-len(sizes) :], sizes)
    if not left_over.any():
        return _pool(op, len(sizes), x, kernel, stride=(), padding=0)
    for axis, new in zip(axes, sizes, strict=True):
        old = x.shape[axis]
        starts = np.arange(new) * old // new
        ends = np.ceil(np.arange(1, new + 1) * old / new)
        inside = (np.arange(old) >= starts[:, None]) & (np.arange(old) < ends[:, None])
        x = pool_axis(op, x, axis, inside, divisors=inside.sum(1))
    return x


def _interpolate(
    operator_2d: str, x: Value, sizes: list[int] | None, align_corners: bool, *scales: Any, **_: Any
) -> Value:
    """Linear or cubic resizing, of the kind that the ATen operator `operator_2d` does.

    Interpolation treats each axis alone, and torch gives that axis' weights if it resizes an identity matrix.
    """
    if scales and isinstance(scales[0], list):
        scales = tuple(scales[0])  # One overload takes a list, and the other an argument for each axis.
    resize_in_torch = getattr(torch.ops.aten, operator_2d)
    for index, old in enumerate(x.shape[2:]):
        scale = scales[index] if index < len(scales) else None
        new = sizes[index] if sizes else int(old * scales[index])
        identity = torch.eye(old).reshape(1, old, 1, old)
        weights = resize_in_torch(identity, [1, new], align_corners, None, scale)
        x = resample(x, 2 + index, weights.reshape(old, new).numpy().T)
    return x


def _pad(x: Value, widths: list[int], value: float = 0) -> Any:
    """Constant padding. `widths` are pairs of before and after, from the last axis backward."""
    before, after = widths[::2], widths[1::2]
    axes = [x.ndim - 1 - index for index in range(len(before))]
    return onnx_operator("Pad", x, pads=before + after, axes=axes, value=value)


REWRITES: dict[str, Callable[..., Any]] = {
    "constant_pad_nd": _pad,
    "convolution": _convolution,
    "_convolution": _convolution,
    "max_pool1d": partial(_max_pool, 1),
    "max_pool2d": partial(_max_pool, 2),
    "max_pool3d": partial(_max_pool, 3),
    "max_pool1d_with_indices": partial(_max_pool, 1),
    "max_pool2d_with_indices": partial(_max_pool, 2),
    "max_pool3d_with_indices": partial(_max_pool, 3),
    "avg_pool1d": partial(_average_pool, 1),
    "avg_pool2d": partial(_average_pool, 2),
    "avg_pool3d": partial(_average_pool, 3),
    "adaptive_max_pool2d": partial(_adaptive_pool, "MaxPool"),
    "adaptive_max_pool3d": partial(_adaptive_pool, "MaxPool"),
    "_adaptive_avg_pool2d": partial(_adaptive_pool, "AveragePool"),
    "_adaptive_avg_pool3d": partial(_adaptive_pool, "AveragePool"),
    "upsample_linear1d": partial(_interpolate, "upsample_bilinear2d"),
    "upsample_bilinear2d": partial(_interpolate, "upsample_bilinear2d"),
    "upsample_trilinear3d": partial(_interpolate, "upsample_bilinear2d"),
    "upsample_bicubic2d": partial(_interpolate, "upsample_bicubic2d"),
    "_upsample_bilinear2d_aa": partial(_interpolate, "_upsample_bilinear2d_aa"),
    "_upsample_bicubic2d_aa": partial(_interpolate, "_upsample_bicubic2d_aa"),
}
