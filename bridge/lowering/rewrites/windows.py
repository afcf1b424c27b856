"""Convolution and pooling. Every variant becomes the one 2-D form that all runtimes compute correctly."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bridge.arrays import Array
from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.dense import only_selects
from bridge.lowering.gather import gather, join
from bridge.lowering.graph import InvalidGraphError, NoFormError, PortableGraph, Shape, check_size
from bridge.lowering.rewrites.elementwise import add, multiply
from bridge.lowering.rewrites.resize import largest_in_windows, resample
from bridge.lowering.values import AgentRows, Value, View, concatenate, pick, reshape, transpose

# With more groups than this, one Conv whose kernel is zero between the groups has fewer nodes than one for each.
_MOST_SEPARATE_GROUPS = 32
_MOST_PATCHES = 25


@dataclass(frozen=True)
class _WindowAxis:
    """How a window slides along one axis. `after` is the declared padding; `overhang` is what is used."""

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


def _axes(call: OperatorCall, kernel: Shape) -> list[_WindowAxis]:
    """How the window of a Conv or a pool slides along each axis of the image."""
    rank, mode = len(kernel), call.get("auto_pad", "NOTSET")
    axes = []
    pads = call.get("pads", [0] * 2 * rank)
    strides, dilations = call.get("strides", [1] * rank), call.get("dilations", [1] * rank)
    for index, (size, width) in enumerate(zip(call[0].shape[2:], kernel, strict=True)):
        stride, before, after = strides[index], pads[index], pads[rank + index]
        span = (width - 1) * dilations[index] + 1
        if mode.startswith("SAME"):
            needed = max((math.ceil(size / stride) - 1) * stride + span - size, 0)
            before = needed // 2 if mode == "SAME_UPPER" else needed - needed // 2
            after = needed - before
        rounded = math.ceil if call.get("ceil_mode") else math.floor
        count = rounded((size + before + after - span) / stride) + 1
        if call.get("ceil_mode") and (count - 1) * stride >= size + before:
            count -= 1
        if min(count, width, stride, dilations[index]) < 1 or min(before, after) < 0:
            raise InvalidGraphError(f"a window of {list(kernel)} does not fit an input of shape {list(call[0].shape)}")
        axes.append(_WindowAxis(size, width, stride, dilations[index], before, after, count))
    return axes


def _without_zero_border(
    cells: Array, down: _WindowAxis, across: _WindowAxis
) -> tuple[Array, _WindowAxis, _WindowAxis]:
    """Images [count, C, H, W] without the zeros that a Pad put around them, and windows that pad by that much more."""
    axes = []
    for dimension, axis in ((2, down), (3, across)):
        others = tuple(other for other in range(4) if other != dimension)
        used = np.flatnonzero(cells.any(others)).tolist() or [0]
        first, end = used[0], used[-1] + 1
        cells = cells.take(range(first, end), dimension)
        axes.append(replace(axis, size=end - first, before=axis.before + first, after=axis.after + axis.size - end))
    return cells, axes[0], axes[1]


def _conv_node(
    graph: PortableGraph, cells: Array, weight: Array, bias: Array, down: _WindowAxis, across: _WindowAxis
) -> Array:
    """The cells of one Conv over images [count, C, H, W]. `weight` is for one group, or one filter for each channel."""
    cells, down, across = _without_zero_border(cells, down, across)
    # Barracuda swaps unequal strides, so the convolution takes their common divisor and the surplus is skipped.
    stride = _common_stride(down, across)
    groups = cells.shape[1] // weight.shape[1]
    pads = (down.before, across.before, down.after, across.after)
    taps = replace(across, kernel=across.span, dilation=1).taps()
    every_column_meets_a_pixel = ((taps >= 0) & (taps < across.size)).any(0).all()
    if not every_column_meets_a_pixel or (groups > 1 and len(set(pads)) > 1):
        # Barracuda throws on the first and miscomputes the second, so the zeros become part of the image.
        cells = np.pad(cells, [(0, 0), (0, 0), (down.before, down.after), (across.before, across.after)])
        pads = (0, 0, 0, 0)
    height = (cells.shape[2] + pads[0] + pads[2] - down.span) // stride + 1
    width = (cells.shape[3] + pads[1] + pads[3] - across.span) // stride + 1
    attributes: dict[str, object] = {"kernel_shape": weight.shape[2:], "pads": pads, "strides": (stride, stride)}
    if groups > 1:
        attributes["group"] = groups
    image = gather(graph, cells).reshape(cells.shape[1:])
    result = graph.make("Conv", [image], (len(weight), height, width), [weight, bias], **attributes)
    rows, columns = (np.arange(axis.count) * axis.stride // stride for axis in (down, across))
    return result.cells.reshape(result.sizes)[:, :, rows[:, None], columns]


def _common_stride(down: _WindowAxis, across: _WindowAxis) -> int:
    strides = [axis.stride for axis in (down, across) if axis.count > 1]
    return math.gcd(*strides) or max(down.stride, across.stride)


def _patches(x: View, down: _WindowAxis, across: _WindowAxis) -> Value:
    """What each tap of the kernel sees, as an image of its own: [batch, taps * C, rows, columns]."""
    agent = AgentRows(x)
    padded = np.pad(agent.rows[0], [(0, 0), (0, 0), (down.before, down.overhang), (across.before, across.overhang)])
    padded = gather(x.graph, padded).cells.reshape(padded.shape)
    images = []
    for rows in down.taps().T + down.before:
        for columns in across.taps().T + across.before:
            images.append(gather(x.graph, padded[:, :, rows[:, None], columns]))
    patches = join(images, outer=len(padded))
    return agent.for_all_agents(patches.cells, (x.shape[0], -1, down.count, across.count), x.dtype)


def _selected_pixels(x: View, weight: Array, down: _WindowAxis, across: _WindowAxis) -> Value:
    """A convolution each of whose filters holds a single one only moves data, as in files of release 0.1.0."""
    agent = AgentRows(x)
    padded = np.pad(agent.rows[0], [(0, 0), (0, 0), (down.before, down.overhang), (across.before, across.overhang)])
    _, channels, kernel_rows, kernel_columns = np.nonzero(weight)
    rows = np.add.outer(kernel_rows * down.dilation, np.arange(down.count) * down.stride)
    columns = np.add.outer(kernel_columns * across.dilation, np.arange(across.count) * across.stride)
    cells = padded[:, channels[:, None, None], rows[:, :, None], columns[:, None, :]]
    return agent.for_all_agents(cells, (x.shape[0], *cells.shape[1:]), x.dtype)


def _convolve(x: Value, weight: Array, bias: Array, down: _WindowAxis, across: _WindowAxis) -> Value:
    """A 2-D convolution. How many channels `weight` reads says how many groups there are."""
    assert isinstance(x, View)
    filters, channels = len(weight), x.shape[1]
    groups = channels // weight.shape[1]
    if groups == 1 and only_selects(weight.reshape(filters, -1)):
        return add(_selected_pixels(x, weight, down, across), bias.reshape(-1, 1, 1))
    if 1 < groups == channels < filters:
        # Several filters for each channel are several convolutions with one for each.
        count = filters // channels
        parts = [_convolve(x, weight[first::count], bias[first::count], down, across) for first in range(count)]
        by_filter = reshape(concatenate(parts, 1), (-1, count, channels, down.count, across.count))
        return reshape(transpose(by_filter, (0, 2, 1, 3, 4)), (-1, filters, down.count, across.count))
    if 1 < groups < channels:
        return _convolve_groups(x, weight, bias, down, across)

    # Dilation puts zeros in the kernel, and unequal strides compute pixels that are then dropped.
    stride = _common_stride(down, across)
    waste = 1.0
    for axis in (down, across):
        waste *= axis.span / axis.kernel * (axis.stride / stride if axis.count > 1 else 1)
    if groups == 1 and waste > 1.5 and filters > 2 and down.kernel * across.kernel <= _MOST_PATCHES:
        pixel_axes = (_WindowAxis(size=axis.count, count=axis.count) for axis in (down, across))
        return _convolve(
            _patches(x, down, across), weight.transpose(0, 2, 3, 1).reshape(filters, -1, 1, 1), bias, *pixel_axes
        )
    if (down.span, across.span) != weight.shape[2:]:
        check_size([*weight.shape[:2], down.span, across.span])
        dilated = np.zeros((*weight.shape[:2], down.span, across.span), np.float32)
        dilated[:, :, :: down.dilation, :: across.dilation] = weight
        weight = dilated
    agent = AgentRows(x)
    cells = _conv_node(x.graph, agent.rows[0], weight, bias, down, across)
    return agent.for_all_agents(cells, (x.shape[0], *cells.shape[1:]), x.dtype)


def _convolve_groups(x: View, weight: Array, bias: Array, down: _WindowAxis, across: _WindowAxis) -> Value:
    """Barracuda has no grouped Conv, other than with one filter for each channel."""
    groups = x.shape[1] // weight.shape[1]
    filters_of_group = np.split(np.arange(len(weight)), groups)
    channels_of_group = np.split(np.arange(x.shape[1]), groups)
    if groups <= _MOST_SEPARATE_GROUPS:
        parts = []
        for filters, channels in zip(filters_of_group, channels_of_group, strict=True):
            parts.append(_convolve(pick(x, np.s_[:, channels]), weight[filters], bias[filters], down, across))
        return concatenate(parts, 1)
    check_size([weight.size, groups])
    ungrouped = np.zeros((len(weight), x.shape[1], *weight.shape[2:]), np.float32)
    for filters, channels in zip(filters_of_group, channels_of_group, strict=True):
        ungrouped[filters[:, None], channels] = weight[filters]
    return _convolve(x, ungrouped, bias, down, across)


def _conv(call: OperatorCall) -> Value:
    x, weight = call[0], call.constant(1, "weights")
    bias = np.zeros(len(weight)) if call.optional(2) is None else call.constant(2, "bias").reshape(len(weight))
    axes, groups = _axes(call, weight.shape[2:]), call.get("group", 1)
    if len(axes) > 2:
        raise NoFormError(f"is {len(axes)}-dimensional; only 1-D and 2-D convolutions have a portable form")
    if weight.shape[1] * groups != x.shape[1] or len(weight) % groups:
        raise InvalidGraphError(f"weights of shape {list(weight.shape)} do not fit an input of shape {list(x.shape)}")
    assert isinstance(x, View)
    x.graph.count_source_work(multiplications=x.shape[0] * math.prod(axis.count for axis in axes) * weight.size)
    if len(axes) == 2:
        return _convolve(x, weight, bias, *axes)
    one_row = _convolve(pick(x, np.s_[:, :, None]), weight[:, :, None], bias, _WindowAxis(), axes[0])
    return pick(one_row, np.s_[:, :, 0])


def _pool(call: OperatorCall) -> Value:
    x, axes = call[0], _axes(call, tuple(call.attributes["kernel_shape"]))
    is_max = call.op == "MaxPool"
    if len(axes) == 1 and axes[0].dilation == 1:
        # A row is an image one pixel high. A square window of MaxPool may hang over its edge.
        (across,) = axes
        down = _WindowAxis()
        if is_max:
            down = _WindowAxis(kernel=across.kernel, stride=across.stride, before=across.before)
        return pick(_pool_along(call, pick(x, np.s_[:, :, None]), [down, across]), np.s_[:, :, 0])
    return _pool_along(call, x, axes)


def _pool_along(call: OperatorCall, x: Value, axes: list[_WindowAxis]) -> Value:
    is_max = call.op == "MaxPool"
    is_plain = len(axes) == 2 and all(axis.dilation == 1 for axis in axes)
    # Barracuda swaps a pool's height and width: those of its kernel, and its top and left padding.
    is_square = len({(axis.kernel, axis.stride, axis.before) for axis in axes}) == 1
    is_padded = any(axis.before or axis.overhang for axis in axes)
    if is_plain and is_square and (is_max or not is_padded):
        return _square_pool(call.op, x, *axes)
    divisors = []
    for axis in axes:
        taps = axis.taps()
        if call.get("count_include_pad"):
            is_counted = taps < axis.size + axis.after
        else:
            is_counted = (taps >= 0) & (taps < axis.size)
        divisors.append(is_counted.sum(1))
    if is_plain and not is_max:
        down, across = (replace(axis, after=max(axis.after, axis.overhang)) for axis in axes)
        ones = np.ones((x.shape[1], 1, down.kernel, across.kernel))
        return multiply(_convolve(x, ones, np.zeros(len(ones)), down, across), 1 / np.outer(*divisors))
    for index, (axis, divisor) in enumerate(zip(axes, divisors, strict=True), 2):
        inside = (axis.taps()[:, :, None] == np.arange(axis.size)).any(1)
        x = largest_in_windows(x, index, inside) if is_max else resample(x, index, inside / divisor[:, None])
    return x


def _square_pool(op: str, x: Value, down: _WindowAxis, across: _WindowAxis) -> Value:
    agent = AgentRows(x)
    (cells,) = agent.rows
    after = (max(down.after, down.overhang), max(across.after, across.overhang))
    if op == "AveragePool" or any(axis.after >= axis.overhang + axis.stride for axis in (down, across)):
        after = (down.overhang, across.overhang)
    shape = (cells.shape[1], down.count, across.count)
    pooled = agent.graph.make(
        op,
        [gather(agent.graph, cells).reshape(cells.shape[1:])],
        shape,
        kernel_shape=(down.kernel, down.kernel),
        pads=(down.before, across.before, *after),
        strides=(down.stride, down.stride),
    )
    return agent.for_all_agents(pooled.cells, (x.shape[0], *shape), x.dtype)


REWRITES: dict[str, Rewrite] = {"AveragePool": _pool, "Conv": _conv, "MaxPool": _pool}
