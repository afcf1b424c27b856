"""MaxPool and AveragePool: the portable node where it is safe, and else a convolution or one axis at a time."""

from dataclasses import replace

import numpy as np

from bridge.arrays import Array
from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.gather import gather
from bridge.lowering.rewrites.convolution import convolve
from bridge.lowering.rewrites.elementwise import multiply
from bridge.lowering.rewrites.resize import pool_axis
from bridge.lowering.rewrites.windows import WindowAxis, window_axes
from bridge.lowering.values import AgentRows, Value, expand_dims, squeeze


def _pool(call: OperatorCall) -> Value:
    x = call[0]
    axes = window_axes(call, tuple(call.attributes["kernel_shape"]))
    if len(axes) != 1 or axes[0].dilation != 1:
        return _pool_along(call, x, axes)
    # A row is an image one pixel high. A square window of MaxPool may hang over its edge.
    (across,) = axes
    down = WindowAxis()
    if call.op == "MaxPool":
        down = WindowAxis(kernel=across.kernel, stride=across.stride, before=across.before)
    return squeeze(_pool_along(call, expand_dims(x, 2), [down, across]), 2)


def _pool_along(call: OperatorCall, x: Value, axes: list[WindowAxis]) -> Value:
    is_max = call.op == "MaxPool"
    is_plain = len(axes) == 2 and all(axis.dilation == 1 for axis in axes)
    # Barracuda swaps a pool's height and width: those of its kernel, and its top and left padding.
    is_square = len({(axis.kernel, axis.stride, axis.before) for axis in axes}) == 1
    is_padded = any(axis.before or axis.overhang for axis in axes)
    if is_plain and is_square and (is_max or not is_padded):
        return _pool_node(call.op, x, *axes)

    divisors = [_divisors(call, axis) for axis in axes]
    if is_plain and not is_max:
        # Each window's sum is a convolution of its channel with ones.
        down, across = (replace(axis, after=max(axis.after, axis.overhang)) for axis in axes)
        ones = np.ones((x.shape[1], 1, down.kernel, across.kernel))
        sums = convolve(x, ones, np.zeros(len(ones)), down, across)
        return multiply(sums, 1 / np.outer(*divisors))
    for index, axis in enumerate(axes):
        inside = (axis.taps()[:, :, None] == np.arange(axis.size)).any(1)
        x = pool_axis(call.op, x, 2 + index, inside, divisors[index])
    return x


def _divisors(call: OperatorCall, axis: WindowAxis) -> Array:
    """How many values each window along `axis` counts in its average."""
    is_counted = axis.reads_a_pixel()
    if call.get("count_include_pad"):
        is_counted = axis.taps() < axis.size + axis.after
    return np.asarray(is_counted.sum(1))


def _pool_node(op: str, x: Value, down: WindowAxis, across: WindowAxis) -> Value:
    """One portable pool, whose window is square."""
    agent = AgentRows(x)
    (cells,) = agent.rows
    pads_a_further_window = any(axis.after >= axis.overhang + axis.stride for axis in (down, across))
    if op == "AveragePool" or pads_a_further_window:
        bottom, right = down.overhang, across.overhang
    else:
        bottom, right = max(down.after, down.overhang), max(across.after, across.overhang)
    image = gather(agent.graph, cells).reshape(cells.shape[1:])
    shape = (cells.shape[1], down.count, across.count)
    pooled = agent.graph.make(
        op,
        [image],
        shape,
        kernel_shape=(down.kernel, down.kernel),
        pads=(down.before, across.before, bottom, right),
        strides=(down.stride, down.stride),
    )
    return agent.for_all_agents(pooled.cells, (x.shape[0], *shape), x.dtype)


REWRITES: dict[str, Rewrite] = {"AveragePool": _pool, "MaxPool": _pool}
