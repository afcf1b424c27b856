"""Convolution and pooling. Every variant becomes the one 2-D form that all runtimes compute correctly."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from bridge.arrays import Array
from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.dense import dense_along
from bridge.lowering.gather import gather
from bridge.lowering.graph import InvalidGraphError, NoFormError, PortableGraph, PortableTensor, Shape, check_size
from bridge.lowering.rewrites.elementwise import maximum
from bridge.lowering.values import AgentRows, Value, pick


@dataclass(frozen=True)
class _Axis:
    """How a window slides along one axis. `after` is the declared padding; `ceil_mode` can reach beyond it."""

    size: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    count: int = 1

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        return max((self.count - 1) * self.stride + self.span - self.before - self.size, 0)

    def taps(self) -> Array:
        """[count, kernel]: the positions that each window reads, padding included."""
        check_size([self.count, max(self.kernel, self.size)])
        return np.add.outer(np.arange(self.count) * self.stride, np.arange(self.kernel) * self.dilation) - self.before


def _axes(call: OperatorCall, kernel: Shape) -> list[_Axis]:
    rank, mode, axes = len(kernel), call.get("auto_pad", "NOTSET"), []
    pads = call.get("pads", [0] * 2 * rank)
    strides, dilations = call.get("strides", [1] * rank), call.get("dilations", [1] * rank)
    for index, (size, width) in enumerate(zip(call[0].shape[2:], kernel, strict=True)):
        stride, before, after = strides[index], pads[index], pads[rank + index]
        span = (width - 1) * dilations[index] + 1
        if mode.startswith("SAME"):
            needed = max((-(-size // stride) - 1) * stride + span - size, 0)
            before = needed // 2 if mode == "SAME_UPPER" else needed - needed // 2
            after = needed - before
        count = (size + before + after - span + (stride - 1) * call.get("ceil_mode", 0)) // stride + 1
        if call.get("ceil_mode") and (count - 1) * stride >= size + before:
            count -= 1
        if min(count, width, stride, dilations[index]) < 1 or min(before, after) < 0:
            raise InvalidGraphError(f"a window of {list(kernel)} does not fit an input of shape {list(call[0].shape)}")
        axes.append(_Axis(size, width, stride, dilations[index], before, after, count))
    return axes


def _each_image(x: Value, rewrite: Callable[[PortableGraph, Array], Array]) -> Value:
    lanes = AgentRows(x)
    results = np.stack([rewrite(lanes.graph, cells) for cells in lanes.rows[0]])
    return lanes.for_all_agents(results, (x.shape[0], *results.shape[1:]), x.dtype)


def _unpadded(graph: PortableGraph, cells: Array) -> tuple[PortableTensor, Shape]:
    """The image [C, H, W] without the zeros that a Pad put around it, and their widths."""
    rows, columns = (np.flatnonzero(cells.any(axes)).tolist() or [0] for axes in ((0, 2), (0, 1)))
    inner = cells[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    pads = rows[0], columns[0], cells.shape[1] - 1 - rows[-1], cells.shape[2] - 1 - columns[-1]
    return gather(graph, inner.ravel()).reshape(inner.shape), pads


def _conv(call: OperatorCall) -> Value:
    x, weight = call[0], call.constant(1, "weights")
    bias = np.zeros(len(weight)) if call.optional(2) is None else call.constant(2, "bias").reshape(len(weight))
    axes, groups = _axes(call, weight.shape[2:]), call.get("group", 1)
    if len(axes) > 2:
        raise NoFormError(f"is {len(axes)}-dimensional; only 1-D and 2-D convolutions have a portable form")
    if weight.shape[1] * groups != x.shape[1] or len(weight) % groups:
        raise InvalidGraphError(f"weights of shape {list(weight.shape)} do not fit an input of shape {list(x.shape)}")
    if one_dimensional := len(axes) == 1:
        x, weight, axes = pick(x, np.s_[:, :, None]), weight[:, :, None], [_Axis(), *axes]
    down, across = axes
    if groups > 1 or (down.span, across.span) != weight.shape[2:]:
        check_size(shape := (len(weight), x.shape[1], down.span, across.span))
        full = np.zeros(shape, np.float32)
        for rows, channels in zip(*(np.split(np.arange(size), groups) for size in shape[:2]), strict=True):
            full[rows[:, None], channels, :: down.dilation, :: across.dilation] = weight[rows]
        weight = full
    # Barracuda swaps unequal strides, so the convolution takes their common divisor and the surplus is skipped.
    stride = math.gcd(*(axis.stride for axis in axes if axis.count > 1)) or max(down.stride, across.stride)

    def convolve(graph: PortableGraph, cells: Array) -> Array:
        image, zeros = _unpadded(graph, cells)
        pads = tuple(map(sum, zip(zeros, (down.before, across.before, down.after, across.after), strict=True)))
        result = image.conv(weight, bias, stride, pads)
        rows, columns = (np.arange(axis.count) * axis.stride // stride for axis in axes)
        return result.cells.reshape(result.shape)[:, rows[:, None], columns]

    result = _each_image(x, convolve)
    return pick(result, np.s_[:, :, 0]) if one_dimensional else result


def _pool(call: OperatorCall) -> Value:
    x, axes = call[0], _axes(call, tuple(call.attributes["kernel_shape"]))
    square = len(axes) == 2 and len({(axis.kernel, axis.stride) for axis in axes}) == 1
    padded = any(axis.before or axis.overhang for axis in axes)
    if square and all(axis.dilation == 1 for axis in axes) and not (padded and call.op == "AveragePool"):
        return _each_image(x, lambda graph, cells: _square_pool(call.op, graph, cells, *axes))
    for index, axis in enumerate(axes, 2):
        taps = axis.taps()
        inside = (taps >= 0) & (taps < axis.size)
        if call.op == "MaxPool":
            # A tap on the padding reads a neighbor in the same window again, which cannot change the maximum.
            taps = np.where(inside, taps, np.where(inside, taps, 0).max(1, keepdims=True))
            x = reduce(maximum, (pick(x, (*[slice(None)] * index, column)) for column in taps.T))
        else:
            counted = taps < axis.size + axis.after if call.get("count_include_pad") else inside
            weight = np.zeros((axis.count, axis.size))
            weight[np.nonzero(inside)[0], taps[inside]] = 1
            x = dense_along(x, index, weight / counted.sum(1, keepdims=True))
    return x


def _square_pool(op: str, graph: PortableGraph, cells: Array, down: _Axis, across: _Axis) -> Array:
    image, zeros = _unpadded(graph, cells)
    if any(zeros):
        image = image.conv(np.eye(len(cells))[:, :, None, None], np.zeros(len(cells)), 1, zeros)
    shape = (len(cells), down.count, across.count)
    pads = (down.before, across.before, max(down.after, down.overhang), max(across.after, across.overhang))
    if op == "AveragePool" or any(axis.after >= axis.overhang + axis.stride for axis in (down, across)):
        pads = (down.before, across.before, down.overhang, across.overhang)
    pooled = graph.make(op, [image], shape, kernel_shape=(down.kernel,) * 2, pads=pads, strides=(down.stride,) * 2)
    return pooled.cells.reshape(shape)


REWRITES: dict[str, Rewrite] = {"AveragePool": _pool, "Conv": _conv, "MaxPool": _pool}
