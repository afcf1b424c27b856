"""torch's ATen operators, in terms of lowering's rewrites.

Each function takes the operator's arguments as torch passes them, with a lowering value for each tensor. It gives a
value, or a list for several results, where a function stands for one that costs time and is seldom used. The caller
gives each result torch's shape and type.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from bridge.arrays import Array
from bridge.builder.recorder.torch_internals import AtenOperator
from bridge.lowering.dense import dense
from bridge.lowering.graph import NoFormError
from bridge.lowering.rewrites import elementwise, indexing, logic, norms, products, reductions, resize
from bridge.lowering.rewrites.elementwise import add, divide, multiply, negate, subtract
from bridge.lowering.rewrites.table import onnx_operator
from bridge.lowering.values import (
    Value,
    View,
    broadcast,
    combine,
    concatenate,
    move_axis,
    pick,
    reshape,
    retype,
    stack,
)

# Operators that only move the values of the arguments at these positions, if their other arguments are constants.
_MOVES = {
    **dict.fromkeys(("flip", "roll", "repeat", "tril", "triu", "diag_embed", "im2col"), (0,)),
    **dict.fromkeys(("channel_shuffle", "pixel_shuffle", "pixel_unshuffle"), (0,)),
    **dict.fromkeys(("reflection_pad1d", "reflection_pad2d", "reflection_pad3d"), (0,)),
    **dict.fromkeys(("replication_pad1d", "replication_pad2d", "replication_pad3d"), (0,)),
    **dict.fromkeys(("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d"), (0,)),
    **dict.fromkeys(("_upsample_nearest_exact1d", "_upsample_nearest_exact2d", "_upsample_nearest_exact3d"), (0,)),
    **dict.fromkeys(("gather", "index", "index_select", "take"), (0,)),
    **dict.fromkeys(("diagonal_scatter", "select_scatter", "slice_scatter"), (0, 1)),
    "index_copy": (0, 3),
    "index_put": (0, 2),
}


def has_rewrite(name: str) -> bool:
    return name in _REWRITES or name in _MOVES


def lower_operator(operator: AtenOperator, name: str, args: list[Any], kwargs: dict[str, Any]) -> list[Any]:
    """The results of one recorded operator."""
    if not _any_computed([*args, *kwargs.values()]):
        return _run_in_torch(operator, args, kwargs)
    if name in _MOVES and _only_moves(name, args):
        return [_moved(operator, _MOVES[name], args, kwargs)]
    if name not in _REWRITES:
        raise NoFormError("takes its indices from the observations, but only constant ones have a portable form")
    settings = {key: value for key, value in kwargs.items() if key != "out"}
    results = _REWRITES[name](*args, **settings)
    return results if isinstance(results, list) else [results]


def _any_computed(values: Sequence[Any]) -> bool:
    return any(_any_computed(value) if isinstance(value, list) else isinstance(value, View) for value in values)


def _run_in_torch(operator: AtenOperator, args: list[Any], kwargs: dict[str, Any]) -> list[Array]:
    results = operator(*_as_tensors(args), **{key: _as_tensors(value) for key, value in kwargs.items()})
    if isinstance(results, torch.Tensor):
        return [results.numpy()]
    return [result.numpy() for result in results]


def _as_tensors(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_tensors(item) for item in value]
    return torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value


def _only_moves(name: str, args: list[Any]) -> bool:
    accumulates = name == "index_put" and any(args[3:])
    others = [value for position, value in enumerate(args) if position not in _MOVES[name]]
    return not accumulates and not _any_computed(others)


def _moved(operator: AtenOperator, positions: Sequence[int], args: list[Any], kwargs: dict[str, Any]) -> Value:
    """Number the values from 1, and let torch move the numbers. A zero in its result is padding."""
    values = [np.zeros(1, args[0].dtype), *(args[position] for position in positions)]
    # torch rounds the coordinates of a resize in the type of the data.
    dtype = np.float32 if sum(value.size for value in values) < 2**24 else np.float64
    numbered, first = list(args), 1
    for position in positions:
        numbered[position] = np.arange(first, first + args[position].size).astype(dtype).reshape(args[position].shape)
        first += args[position].size
    settings = {key: np.zeros(0, dtype) if key == "out" else value for key, value in kwargs.items()}
    numbers = _run_in_torch(operator, numbered, settings)[0].astype(np.int64)
    return combine(values, lambda arrays: np.concatenate([array.ravel() for array in arrays])[numbers])


def _same_as(op: str) -> Callable[..., Any]:
    return functools.partial(onnx_operator, op)


# Arithmetic.


def _add(a: Value, b: Value | float, alpha: float = 1) -> Value:
    total = add(a, b if alpha == 1 else multiply(b, alpha))
    # Two booleans add up to 2, which the cast to the result's type must see.
    return retype(total, np.int64) if total.dtype.kind == "b" else total


def _subtract(a: Value | float, b: Value | float, alpha: float = 1) -> Value:
    return subtract(a, b if alpha == 1 else multiply(b, alpha))


def _divide(a: Value, b: Value | float, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "trunc":
        return elementwise.truncate(divide(a, b))
    return elementwise.floor(divide(a, b)) if rounding_mode == "floor" else divide(a, b)


def _round(x: Value, decimals: int = 0) -> Value:
    return divide(onnx_operator("Round", multiply(x, 10.0**decimals)), 10.0**decimals)


def _clamp(x: Value, low: Value | float | None = None, high: Value | float | None = None) -> Value:
    clamped: Value = onnx_operator("Clip", x, low, high)
    return clamped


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
    return lambda *operands: onnx_operator(
        op, *(logic.cast(np.asarray(x) if np.isscalar(x) else x, np.dtype(bool)) for x in operands)
    )


def _bitwise(op: str) -> Callable[..., Any]:
    def rewrite(*operands: Any) -> Any:
        if any(isinstance(x, View) and x.dtype.kind != "b" for x in operands):
            raise NoFormError("works on the bits of integers, but only booleans have a portable form")
        return _logical(op)(*operands)

    return rewrite


def _fill(target: Value, value: Value | float, *_: Any) -> Value:
    return broadcast(value if isinstance(value, View) else np.asarray(value), target.shape)


def _masked_fill(x: Value, mask: Value, value: Value | float) -> Value:
    return logic.where(mask, value if isinstance(value, View) else np.asarray(value).astype(x.dtype), x)


# Products, convolutions and pools.


def _linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    if not isinstance(weight, View) and weight.ndim == 2 and not isinstance(bias, View):
        return dense(x, weight, None if bias is None else np.broadcast_to(bias, len(weight)))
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


# Normalization and reductions.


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


def _axes(x: Value, dim: int | Sequence[int] | None) -> list[int]:
    """No `dim`, or an empty one, means every axis."""
    if dim is None or np.size(dim) == 0 or x.ndim == 0:
        return list(range(x.ndim))
    return sorted(int(axis) % x.ndim for axis in np.ravel(dim))


def _reduce(reduction: reductions.Reduction) -> Callable[..., Value]:
    def rewrite(x: Value, dim: Any = None, _keepdim: bool = False, dtype: torch.dtype | None = None) -> Value:
        if dtype is not None and not dtype.is_floating_point:
            x = logic.cast(x, np.dtype(np.int64))
        return reduction(x, _axes(x, dim))

    return rewrite


def _any(x: Value, axes: Sequence[int]) -> Value:
    return reductions.largest(logic.cast(x, np.dtype(bool)), axes)


def _all(x: Value, axes: Sequence[int]) -> Value:
    return logic.logical_not(_any(logic.logical_not(logic.cast(x, np.dtype(bool))), axes))


def _variance(
    x: Value, dim: Any = None, unbiased: bool = True, _keepdim: bool = False, *, correction: Any = None, **_: bool
) -> Value:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    axes = _axes(x, dim)
    count = math.prod(x.shape[axis] for axis in axes)
    centered = subtract(x, reductions.keeping(reductions.mean, x, axes))
    lost_degrees = int(unbiased) if correction is None else correction
    return divide(reductions.total(multiply(centered, centered), axes), count - lost_degrees)


def _vector_norm(x: Value, order: float | None = 2, dim: Any = None, *_: bool, **__: Any) -> Value:
    axes = _axes(x, dim)
    if order in (2, None):
        return elementwise.sqrt(reductions.total(multiply(x, x), axes))
    if order == 0:
        return reductions.total(logic.cast(x, np.dtype(bool)), axes)
    magnitude = elementwise.absolute(x)
    if order in (math.inf, -math.inf):
        return (reductions.largest if order == math.inf else reductions.smallest)(magnitude, axes)
    assert order is not None
    return elementwise.power(reductions.total(elementwise.power(magnitude, order), axes), 1 / order)


def _argmax(x: Value, dim: int | None = None, _keepdim: bool = False) -> Value:
    if dim is None:
        return reductions.arg_max(reshape(x, (-1,)), 0)
    return reductions.arg_max(x, dim % x.ndim)


def _argmin(x: Value, dim: int | None = None, _keepdim: bool = False) -> Value:
    return _argmax(negate(x), dim)


def _max(x: Value, other: Any = None, _keepdim: bool = False) -> Any:
    """`other` is a tensor, an axis or nothing."""
    if other is None or isinstance(other, int):
        return [reductions.largest(x, _axes(x, other)), lambda: _argmax(x, other)]
    return elementwise.maximum(x, other)


def _min(x: Value, other: Any = None, _keepdim: bool = False) -> Any:
    if other is None or isinstance(other, int):
        return [reductions.smallest(x, _axes(x, other)), lambda: _argmin(x, other)]
    return elementwise.minimum(x, other)


def _top_k(x: Value, k: int, dim: int = -1, largest: bool = True, _sorted: bool = True) -> Any:
    return onnx_operator("TopK", x, k=[k], axis=dim, largest=largest)


def _sort(x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    return _top_k(x, x.shape[dim], dim, descending)


# Indices that are computed.


def _one_hot(index: Value, classes: int = -1) -> Value:
    if classes < 0:
        raise NoFormError("takes its width from the observations. Give it num_classes")
    return retype(indexing.one_hot(index, classes), np.int64)


def _index_put(x: Value, indices: list[Any], values: Value, accumulate: bool = False) -> Value:
    given = [index for index in indices if index is not None]
    if accumulate and not _any_computed(given):
        places = np.arange(x.size).reshape(x.shape)[tuple(slice(None) if one is None else one for one in indices)]
        return indexing.add_at(x, places, broadcast(values, places.shape))
    mask = given[0]
    later_axes = x.ndim - (len(indices) - 1) - mask.ndim
    if len(given) > 1 or mask.dtype.kind != "b" or (values.size > 1 and values.ndim > later_axes):
        raise NoFormError("assigns by computed indices, which has no portable form. Use scatter or torch.where")
    if values.size == 1:
        values = reshape(values, ())
    return logic.where(reshape(mask, (*mask.shape, *[1] * later_axes)), add(x, values) if accumulate else values, x)


def _scatter(x: Value, dim: int, index: Value, source: Value | float, reduce: str = "none") -> Any:
    if isinstance(source, View | np.ndarray):
        updates = pick(source, tuple(slice(size) for size in index.shape))
    else:
        updates = np.full(index.shape, source, x.dtype)
    return onnx_operator("ScatterElements", x, index, updates, axis=dim, reduction=reduce)


_SAME_NAME = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Mish Mul Neg Pow Reciprocal Relu Sigmoid "
    "Sign Sin Sinh Sqrt Tan Tanh IsInf IsNaN"
)
_REWRITES: dict[str, Callable[..., Any]] = {
    **{op.lower(): _same_as(op) for op in _SAME_NAME.split()},
    "_to_copy": lambda x, **_: x,
    "clone": lambda x, **_: x,
    "copy": _fill,
    "fill": _fill,
    "zero": lambda x: _fill(x, 0),
    "cat": lambda parts, dim=0: concatenate(parts, dim),
    "stack": lambda parts, dim=0: move_axis(stack(parts), 0, dim),
    "constant_pad_nd": _pad,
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
    "clamp": _clamp,
    "clamp_max": elementwise.minimum,
    "clamp_min": elementwise.maximum,
    # Activations.
    "_prelu_kernel": _same_as("PRelu"),
    "celu": lambda x, alpha=1.0: onnx_operator("Celu", x, alpha=float(alpha)),
    "elu": _elu,
    "gelu": lambda x, approximate="none": onnx_operator("Gelu", x, approximate=approximate),
    "hardsigmoid": lambda x: onnx_operator("HardSigmoid", x, alpha=1 / 6),
    "hardswish": _same_as("HardSwish"),
    "hardtanh": lambda x, low=-1.0, high=1.0: _clamp(x, low, high),
    "leaky_relu": lambda x, slope=0.01: onnx_operator("LeakyRelu", x, alpha=float(slope)),
    "log_sigmoid": lambda x: negate(onnx_operator("Softplus", negate(x))),
    "silu": _same_as("Swish"),
    "softplus": _softplus,
    "_softmax": lambda x, dim, _: onnx_operator("Softmax", x, axis=dim),
    "_log_softmax": lambda x, dim, _: onnx_operator("LogSoftmax", x, axis=dim),
    # Logic.
    "eq": _same_as("Equal"),
    "ne": lambda a, b: logic.logical_not(logic.equal(a, b)),
    "gt": _same_as("Greater"),
    "ge": _same_as("GreaterOrEqual"),
    "lt": _same_as("Less"),
    "le": _same_as("LessOrEqual"),
    **{f"logical_{op.lower()}": _logical(op) for op in ("And", "Not", "Or", "Xor")},
    **{f"bitwise_{op.lower()}": _bitwise(op) for op in ("And", "Not", "Or", "Xor")},
    "masked_fill": _masked_fill,
    "where": _same_as("Where"),
    # Products, convolutions and pools.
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
    # Normalization and reductions.
    "batch_norm": _batch_norm,
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "layer_norm": _layer_norm,
    "all": _reduce(_all),
    "any": _reduce(_any),
    "amax": _reduce(reductions.largest),
    "amin": _reduce(reductions.smallest),
    "logsumexp": _reduce(reductions.log_sum_exp),
    "mean": _reduce(reductions.mean),
    "prod": _reduce(reductions.product),
    "sum": _reduce(reductions.total),
    "var": _variance,
    "std": lambda *args, **kwargs: elementwise.sqrt(_variance(*args, **kwargs)),
    **dict.fromkeys(("linalg_vector_norm", "norm"), _vector_norm),
    "argmax": _argmax,
    "argmin": _argmin,
    "max": _max,
    "min": _min,
    "cumsum": lambda x, dim, **_: onnx_operator("CumSum", x, [dim]),
    "sort": _sort,
    "topk": _top_k,
    # Indices that are computed.
    "embedding": lambda table, index, *_: onnx_operator("Gather", table, index, axis=0),
    "gather": lambda x, dim, index, **_: onnx_operator("GatherElements", x, index, axis=dim),
    "index": indexing.advanced_index,
    "index_put": _index_put,
    "index_select": lambda x, dim, index: onnx_operator("Gather", x, index, axis=dim),
    "one_hot": _one_hot,
    "scatter": _scatter,
    "take": lambda x, index: onnx_operator("Gather", reshape(x, (-1,)), index, axis=0),
}
