"""Convolution. Every variant becomes the one 2-D form that all runtimes compute correctly."""

import math
from dataclasses import replace

import numpy as np

from bridge.arrays import Array
from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.dense import only_selects
from bridge.lowering.gather import gather, join
from bridge.lowering.graph import PortableGraph
from bridge.lowering.refusals import InvalidGraphError, NoFormError, check_size
from bridge.lowering.rewrites.elementwise import add
from bridge.lowering.rewrites.windows import WindowAxis, window_axes
from bridge.lowering.values import AgentRows, Value, View, concatenate, expand_dims, reshape, squeeze, transpose

# With more groups than this, one Conv whose kernel is zero between the groups has fewer nodes than one for each.
_MOST_SEPARATE_GROUPS = 32
_MOST_PATCHES = 25


def _without_zero_border(cells: Array, down: WindowAxis, across: WindowAxis) -> tuple[Array, WindowAxis, WindowAxis]:
    """Fold a Pad into the convolution after it.

    Gives the images, [count, C, H, W], without their border of zeros, and windows that pad by that much more.
    """
    axes = []
    for dimension, axis in ((2, down), (3, across)):
        others = tuple(other for other in range(4) if other != dimension)
        used = np.flatnonzero(cells.any(others)).tolist() or [0]
        first, end = used[0], used[-1] + 1
        cells = cells.take(range(first, end), dimension)
        axes.append(replace(axis, size=end - first, before=axis.before + first, after=axis.after + axis.size - end))
    return cells, axes[0], axes[1]


def _conv_node(
    graph: PortableGraph, cells: Array, weight: Array, bias: Array, down: WindowAxis, across: WindowAxis
) -> Array:
    """The cells of one Conv over images [count, C, H, W]. `weight` is for one group, or one filter for each channel."""
    cells, down, across = _without_zero_border(cells, down, across)
    # Barracuda swaps unequal strides, so the convolution takes their common divisor and the surplus is skipped.
    stride = _common_stride(down, across)
    groups = cells.shape[1] // weight.shape[1]
    pads = (down.before, across.before, down.after, across.after)
    undilated = replace(across, kernel=across.span, dilation=1)
    every_column_meets_a_pixel = undilated.reads_a_pixel().any(0).all()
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
    rows = np.arange(down.count) * down.stride // stride
    columns = np.arange(across.count) * across.stride // stride
    return result.cells.reshape(result.sizes)[:, :, rows[:, None], columns]


def _common_stride(down: WindowAxis, across: WindowAxis) -> int:
    strides = [axis.stride for axis in (down, across) if axis.count > 1]
    return math.gcd(*strides) or max(down.stride, across.stride)


def _zero_padded(cells: Array, down: WindowAxis, across: WindowAxis) -> Array:
    """Images [count, C, H, W] with the padding that the windows reach. Cell zero holds zero."""
    return np.pad(cells, [(0, 0), (0, 0), (down.before, down.overhang), (across.before, across.overhang)])


def _patches(x: Value, down: WindowAxis, across: WindowAxis) -> Value:
    """What each tap of the kernel sees, as an image of its own: [batch, taps * C, rows, columns]."""
    agent = AgentRows(x)
    padded = _zero_padded(agent.rows[0], down, across)
    padded = gather(agent.graph, padded).cells.reshape(padded.shape)
    images = []
    for rows in down.taps().T + down.before:
        for columns in across.taps().T + across.before:
            images.append(gather(agent.graph, padded[:, :, rows[:, None], columns]))
    patches = join(images, outer=len(padded))
    return agent.for_all_agents(patches.cells, (x.shape[0], -1, down.count, across.count), x.dtype)


def _selected_pixels(x: Value, weight: Array, down: WindowAxis, across: WindowAxis) -> Value:
    """A convolution each of whose filters holds a single one only moves data, as in files of release 0.1.0."""
    agent = AgentRows(x)
    padded = _zero_padded(agent.rows[0], down, across)
    _, channels, kernel_rows, kernel_columns = np.nonzero(weight)
    rows = np.add.outer(kernel_rows * down.dilation, np.arange(down.count) * down.stride)
    columns = np.add.outer(kernel_columns * across.dilation, np.arange(across.count) * across.stride)
    cells = padded[:, channels[:, None, None], rows[:, :, None], columns[:, None, :]]
    return agent.for_all_agents(cells, (x.shape[0], *cells.shape[1:]), x.dtype)


def _waste(down: WindowAxis, across: WindowAxis) -> float:
    """How many times the needed multiplications one portable Conv would do.

    Dilation puts zeros in its kernel, and unequal strides compute pixels that are then dropped.
    """
    stride = _common_stride(down, across)
    waste = 1.0
    for axis in (down, across):
        dropped = axis.stride / stride if axis.count > 1 else 1
        waste *= axis.span / axis.kernel * dropped
    return waste


def _without_dilation(weight: Array, down: WindowAxis, across: WindowAxis) -> Array:
    """The kernel that does the same with no dilation: it has zeros in the gaps."""
    shape = (*weight.shape[:2], down.span, across.span)
    if shape == weight.shape:
        return weight
    check_size(shape)
    spread = np.zeros(shape, np.float32)
    spread[:, :, :: down.dilation, :: across.dilation] = weight
    return spread


def convolve(x: Value, weight: Array, bias: Array, down: WindowAxis, across: WindowAxis) -> Value:
    """A 2-D convolution of computed images. How many channels `weight` reads says how many groups there are."""
    filters, channels = len(weight), x.shape[1]
    groups = channels // weight.shape[1]
    if groups == 1 and only_selects(weight.reshape(filters, -1)):
        return add(_selected_pixels(x, weight, down, across), bias.reshape(-1, 1, 1))
    if 1 < groups < channels:
        return _convolve_groups(x, weight, bias, down, across)
    if groups > 1 and filters > channels:
        return _convolve_each_channel(x, weight, bias, down, across)
    if groups == 1 and _waste(down, across) > 1.5 and filters > 2 and down.kernel * across.kernel <= _MOST_PATCHES:
        # A 1x1 convolution of the patches wastes nothing.
        pixel_weight = weight.transpose(0, 2, 3, 1).reshape(filters, -1, 1, 1)
        rows = WindowAxis(size=down.count, count=down.count)
        columns = WindowAxis(size=across.count, count=across.count)
        return convolve(_patches(x, down, across), pixel_weight, bias, rows, columns)
    weight = _without_dilation(weight, down, across)
    agent = AgentRows(x)
    cells = _conv_node(agent.graph, agent.rows[0], weight, bias, down, across)
    return agent.for_all_agents(cells, (x.shape[0], *cells.shape[1:]), x.dtype)


def _convolve_each_channel(x: Value, weight: Array, bias: Array, down: WindowAxis, across: WindowAxis) -> Value:
    """Several filters for each channel are several convolutions with one for each."""
    filters, channels = len(weight), x.shape[1]
    count = filters // channels
    parts = [convolve(x, weight[first::count], bias[first::count], down, across) for first in range(count)]
    by_filter = reshape(concatenate(parts, 1), (-1, count, channels, down.count, across.count))
    return reshape(transpose(by_filter, (0, 2, 1, 3, 4)), (-1, filters, down.count, across.count))


def _convolve_groups(x: Value, weight: Array, bias: Array, down: WindowAxis, across: WindowAxis) -> Value:
    """Barracuda has no grouped Conv, other than with one filter for each channel."""
    assert isinstance(x, View)
    groups = x.shape[1] // weight.shape[1]
    filters_of_group = np.split(np.arange(len(weight)), groups)
    channels_of_group = np.split(np.arange(x.shape[1]), groups)
    if groups <= _MOST_SEPARATE_GROUPS:
        parts = []
        for filters, channels in zip(filters_of_group, channels_of_group, strict=True):
            # Not `pick`, which would make an array of a group whose channels are all constant.
            group = View(x.graph, x.ids[:, channels], x.dtype)
            parts.append(convolve(group, weight[filters], bias[filters], down, across))
        return concatenate(parts, 1)
    check_size([weight.size, groups])
    ungrouped = np.zeros((len(weight), x.shape[1], *weight.shape[2:]), np.float32)
    for filters, channels in zip(filters_of_group, channels_of_group, strict=True):
        ungrouped[filters[:, None], channels] = weight[filters]
    return convolve(x, ungrouped, bias, down, across)


def _conv(call: OperatorCall) -> Value:
    x, weight = call[0], call.constant(1, "weights")
    bias = np.zeros(len(weight)) if call.optional(2) is None else call.constant(2, "bias").reshape(len(weight))
    axes, groups = window_axes(call, weight.shape[2:]), call.get("group", 1)
    if len(axes) > 2:
        raise NoFormError(f"is {len(axes)}-dimensional; only 1-D and 2-D convolutions have a portable form")
    if weight.shape[1] * groups != x.shape[1] or len(weight) % groups:
        raise InvalidGraphError(f"weights of shape {list(weight.shape)} do not fit an input of shape {list(x.shape)}")
    assert isinstance(x, View)
    pixels = math.prod(axis.count for axis in axes)
    x.graph.count_source_work(multiplications=x.shape[0] * pixels * weight.size)
    if len(axes) == 2:
        return convolve(x, weight, bias, *axes)
    one_row = convolve(expand_dims(x, 2), weight[:, :, None], bias, WindowAxis(), axes[0])
    return squeeze(one_row, 2)


REWRITES: dict[str, Rewrite] = {"Conv": _conv}
