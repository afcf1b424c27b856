"""Reductions, Softmax and ArgMax along any axes of one agent's data."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from bridge.lowering.call import OperatorCall, Rewrite, normalize_axis
from bridge.lowering.dense import dense_along
from bridge.lowering.gather import gather, storage_order
from bridge.lowering.refusals import check_size
from bridge.lowering.rewrites.elementwise import absolute, add, divide, exp, log, multiply, negate, sqrt, subtract
from bridge.lowering.rewrites.logic import equal
from bridge.lowering.values import (
    AgentRows,
    Value,
    View,
    as_rows,
    concatenate,
    expand_dims,
    move_axis,
    pick,
    pick_along,
    reshape,
    retype,
)

# Up to this many rows each get an ArgMax or a Softmax of their own, as the branches of an action must.
_SEPARATE_ARGMAX_ROWS = 64
_SEPARATE_SOFTMAX_ROWS = 8
Reduction: TypeAlias = Callable[[Value, Sequence[int]], Value]


def _reduction_node(op: str, x: View, axes: Sequence[int]) -> Value:
    """`x` reduced along `axes` by one node.

    Neither the order of the rows nor that within a row matters, so both are taken as they are stored.
    """
    rows, outer_shape = as_rows(x, axes)
    width = rows.shape[1]
    if width == 1:
        return reshape(rows, outer_shape)
    agent = AgentRows(rows)
    (cells,) = agent.rows
    cells = cells[:, np.argsort(cells[0], kind="stable")]
    row_order = storage_order(cells[:, 0])
    cells = cells[row_order]
    # If the reduced axis is not stored last, several rows begin before the first one goes on.
    inner = int((cells[:, 0] < cells[0, 1]).sum())
    if inner == 0 or len(cells) % inner:
        inner = 1
    source = gather(x.graph, cells.reshape(-1, inner, width).swapaxes(1, 2))
    is_over_pixels = inner == 1 and len(source.shape) == 3 and math.prod(source.shape[1:]) == width
    if op == "ReduceMean" and is_over_pixels:
        reduced = x.graph.make("GlobalAveragePool", [source], (source.shape[0], 1, 1))
    else:
        source, axis = source.with_axis(width, inner)
        reduced = source.reduce(op, axis)
    return agent.for_all_agents(reduced.cells[np.argsort(row_order)], outer_shape, x.dtype)


def reduce_sum(x: Value, axes: Sequence[int]) -> Value:
    """The sum along `axes`, which are dropped."""
    if isinstance(x, View):
        return _reduction_node("ReduceSum", x, axes)
    return np.asarray(x.sum(tuple(axes)), x.dtype)


def reduce_mean(x: Value, axes: Sequence[int]) -> Value:
    """The mean along `axes`, which are dropped."""
    if isinstance(x, View):
        return _reduction_node("ReduceMean", x, axes)
    return np.asarray(x.mean(tuple(axes)), x.dtype)


def reduce_max(x: Value, axes: Sequence[int]) -> Value:
    """The largest value along `axes`, which are dropped."""
    if isinstance(x, View):
        return _reduction_node("ReduceMax", x, axes)
    return np.asarray(x.max(tuple(axes)))


def reduce_min(x: Value, axes: Sequence[int]) -> Value:
    """The smallest value along `axes`, which are dropped."""
    if isinstance(x, View):
        return negate(reduce_max(negate(x), axes))
    return np.asarray(x.min(tuple(axes)))


def reduce_prod(x: Value, axes: Sequence[int]) -> Value:
    """The product along `axes`, which are dropped. No portable node does that, so halves are multiplied in turn."""
    if not isinstance(x, View):
        return np.asarray(x.prod(tuple(axes)), x.dtype)
    rows, outer_shape = as_rows(x, axes)
    while rows.shape[1] > 1:
        half = rows.shape[1] // 2
        products = multiply(pick(rows, np.s_[:, :half]), pick(rows, np.s_[:, half : 2 * half]))
        left_over = pick(rows, np.s_[:, 2 * half :])
        rows = concatenate([products, left_over], 1)
    return reshape(rows, outer_shape)


def keep_dims(reduction: Reduction, x: Value, axes: Sequence[int]) -> Value:
    """The reduction with the reduced axes kept, at size one."""
    return expand_dims(reduction(x, axes), tuple(axes))


def sum_of_squares(x: Value, axes: Sequence[int]) -> Value:
    """The sum of the squares along `axes`, which are dropped."""
    return reduce_sum(multiply(x, x), axes)


def l1_norm(x: Value, axes: Sequence[int]) -> Value:
    """The sum of the magnitudes along `axes`, which are dropped."""
    return reduce_sum(absolute(x), axes)


def l2_norm(x: Value, axes: Sequence[int]) -> Value:
    """The Euclidean length along `axes`, which are dropped."""
    return sqrt(sum_of_squares(x, axes))


def log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    """`log(sum(exp(x)))` along `axes`. The largest value is taken off first, so that nothing overflows."""
    shifted = subtract(x, keep_dims(reduce_max, x, axes))
    return add(log(reduce_sum(exp(shifted), axes)), reduce_max(x, axes))


def _reduce(reduction: Reduction) -> Rewrite:
    """The rewrite of one of ONNX's Reduce operators."""

    def rewrite(call: OperatorCall) -> Value:
        x, axes = call[0], call.ints(1, "axes")
        if not axes and not call.get("noop_with_empty_axes"):
            axes = list(range(x.ndim))
        axes = sorted({normalize_axis(axis, x.ndim) for axis in axes})
        if call.get("keepdims", 1):
            return keep_dims(reduction, x, axes)
        return reduction(x, axes)

    return rewrite


def softmax(x: Value) -> Value:
    """Softmax along the last axis."""
    width = x.shape[-1]
    rows = reshape(x, (-1, width))
    if not isinstance(rows, View):
        weights = exp(subtract(rows, keep_dims(reduce_max, rows, [1])))
        return reshape(divide(weights, keep_dims(reduce_sum, weights, [1])), x.shape)
    agent = AgentRows(rows)
    (cells,) = agent.rows
    groups = cells if len(cells) <= _SEPARATE_SOFTMAX_ROWS else [cells]
    results = []
    for group in groups:
        scores = gather(rows.graph, group)
        if scores.shape[-1] != width or scores.size == width:
            scores = scores.reshape((width,))
        results.append(scores.apply("Softmax", axis=len(scores.shape)).cells)
    return agent.for_all_agents(np.concatenate(results), x.shape, x.dtype)


def _log_softmax(x: Value) -> Value:
    """LogSoftmax along the last axis."""
    rows = reshape(x, (-1, x.shape[-1]))
    shifted = subtract(rows, keep_dims(reduce_max, rows, [1]))
    sums = keep_dims(reduce_sum, exp(shifted), [1])
    return reshape(subtract(shifted, log(sums)), x.shape)


def _softmax_operator(call: OperatorCall) -> Value:
    function = softmax if call.op == "Softmax" else _log_softmax
    x = call[0]
    if call.opset >= 13:
        axis = call.axis(-1)
        return move_axis(function(move_axis(x, axis, -1)), -1, axis)
    # Before opset 13, the axes from `axis` on count as one.
    rows = reshape(x, (math.prod(x.shape[: call.axis(1)]), -1))
    return reshape(function(rows), x.shape)


def arg_max(x: Value, axis: int) -> Value:
    """The index of the first largest value, as a float that arithmetic can use. An output gets a real ArgMax."""
    if not isinstance(x, View):
        return np.asarray(x.argmax(axis), np.int64)
    count = x.shape[axis]
    rows, outer_shape = as_rows(x, [axis])
    agent = AgentRows(rows)
    (cells,) = agent.rows
    # Of the values that equal the largest, the first has the highest of these.
    countdown = np.arange(count, 0, -1.0)
    if len(cells) > _SEPARATE_ARGMAX_ROWS:
        winners = equal(rows, keep_dims(reduce_max, rows, [1]))
        ranks = multiply(retype(winners, np.int64), countdown)
        return reshape(subtract(count, reduce_max(ranks, [1])), outer_shape)
    results = []
    for row in cells:
        scores = gather(x.graph, row).flat()
        is_largest = (scores - scores.reduce("ReduceMax")).apply("Sign") + 1.0
        index = count - (is_largest * countdown).reduce("ReduceMax")
        x.graph.argmax_scores[index] = scores
        results.append(index.cells)
    return agent.for_all_agents(np.stack(results), outer_shape, np.int64)


def _arg_max_or_min(call: OperatorCall) -> Value:
    axis = call.axis(0)
    scores = call[0] if call.op == "ArgMax" else negate(call[0])
    if call.get("select_last_index"):
        backward = pick_along(scores, axis, np.s_[::-1])
        index = subtract(scores.shape[axis] - 1, arg_max(backward, axis))
    else:
        index = arg_max(scores, axis)
    return expand_dims(index, axis) if call.get("keepdims", 1) else index


def _cumulative_sum(call: OperatorCall) -> Value:
    """A product with a triangle of ones."""
    (axis,) = call.ints(1, "axis")
    count = call[0].shape[axis]
    check_size([count, count])
    weight = np.tri(count, k=-call.get("exclusive", 0), dtype=np.float32)
    return dense_along(call[0], axis, weight.T if call.get("reverse") else weight)


REWRITES: dict[str, Rewrite] = {
    "ArgMax": _arg_max_or_min,
    "ArgMin": _arg_max_or_min,
    "CumSum": _cumulative_sum,
    "GlobalAveragePool": lambda call: keep_dims(reduce_mean, call[0], range(2, call[0].ndim)),
    "GlobalMaxPool": lambda call: keep_dims(reduce_max, call[0], range(2, call[0].ndim)),
    "LogSoftmax": _softmax_operator,
    "ReduceL1": _reduce(l1_norm),
    "ReduceL2": _reduce(l2_norm),
    "ReduceLogSum": _reduce(lambda x, axes: log(reduce_sum(x, axes))),
    "ReduceLogSumExp": _reduce(log_sum_exp),
    "ReduceMax": _reduce(reduce_max),
    "ReduceMean": _reduce(reduce_mean),
    "ReduceMin": _reduce(reduce_min),
    "ReduceProd": _reduce(reduce_prod),
    "ReduceSum": _reduce(reduce_sum),
    "ReduceSumSquare": _reduce(sum_of_squares),
    "Softmax": _softmax_operator,
}
