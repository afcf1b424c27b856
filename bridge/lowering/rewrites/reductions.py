"""Reductions, Softmax and ArgMax along any axes of one agent's data."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.dense import dense_along
from bridge.lowering.gather import gather, storage_order
from bridge.lowering.graph import check_size
from bridge.lowering.rewrites.elementwise import (
    absolute,
    add,
    divide,
    exp,
    log,
    multiply,
    negate,
    sqrt,
    subtract,
)
from bridge.lowering.rewrites.logic import equal
from bridge.lowering.values import AgentRows, Value, View, as_rows, concatenate, move, move_axis, pick, reshape, retype

# Up to this many rows each get an ArgMax or a Softmax of their own, as the branches of an action must.
_SEPARATE_ARGMAX_ROWS = 64
_SEPARATE_SOFTMAX_ROWS = 8
Reduction: TypeAlias = Callable[[Value, Sequence[int]], Value]


def _reduced(op: str, x: View, axes: Sequence[int]) -> Value:
    """Neither the order of the rows nor that within a row matters, so both are taken as they are stored."""
    rows, outer_shape = as_rows(x, axes)
    width = rows.shape[1]
    if width == 1:
        return reshape(rows, outer_shape)
    agent = AgentRows(rows)
    cells = agent.rows[0][:, np.argsort(agent.rows[0][0], kind="stable")]
    order = storage_order(cells[:, 0])
    cells = cells[order]
    # If the reduced axis is not stored last, several rows begin before the first one goes on.
    inner = int((cells[:, 0] < cells[0, 1]).sum())
    if inner == 0 or len(cells) % inner:
        inner = 1
    source = gather(x.graph, cells.reshape(-1, inner, width).swapaxes(1, 2))
    if op == "ReduceMean" and inner == 1 and len(source.shape) == 3 and math.prod(source.shape[1:]) == width:
        reduced = x.graph.make("GlobalAveragePool", [source], (source.shape[0], 1, 1))
    else:
        source, axis = source.with_axis(width, inner)
        reduced = source.reduce(op, axis)
    return agent.for_all_agents(reduced.cells[np.argsort(order)], outer_shape, x.dtype)


def total(x: Value, axes: Sequence[int]) -> Value:
    """The sum along `axes`, which are dropped. The other reductions are alike."""
    if isinstance(x, View):
        return _reduced("ReduceSum", x, axes)
    return np.asarray(x.sum(tuple(axes)), x.dtype)


def mean(x: Value, axes: Sequence[int]) -> Value:
    if isinstance(x, View):
        return _reduced("ReduceMean", x, axes)
    return np.asarray(x.mean(tuple(axes)), x.dtype)


def largest(x: Value, axes: Sequence[int]) -> Value:
    if isinstance(x, View):
        return _reduced("ReduceMax", x, axes)
    return np.asarray(x.max(tuple(axes)))


def smallest(x: Value, axes: Sequence[int]) -> Value:
    return negate(largest(negate(x), axes)) if isinstance(x, View) else np.asarray(x.min(tuple(axes)))


def product(x: Value, axes: Sequence[int]) -> Value:
    if not isinstance(x, View):
        return np.asarray(x.prod(tuple(axes)), x.dtype)
    rows, outer_shape = as_rows(x, axes)
    while rows.shape[1] > 1:
        half = rows.shape[1] // 2
        products = multiply(pick(rows, np.s_[:, :half]), pick(rows, np.s_[:, half : 2 * half]))
        rows = concatenate([products, pick(rows, np.s_[:, 2 * half :])], 1)
    return reshape(rows, outer_shape)


def keeping(reduction: Reduction, x: Value, axes: Sequence[int]) -> Value:
    """The reduction with the reduced axes kept, at size one."""
    return move(reduction(x, axes), lambda array: np.expand_dims(array, tuple(axes)))


def log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    return add(log(total(exp(subtract(x, keeping(largest, x, axes))), axes)), largest(x, axes))


def _reduce(reduction: Reduction) -> Rewrite:
    def rewrite(call: OperatorCall) -> Value:
        x, axes = call[0], call.ints(1, "axes")
        if not axes and not call.get("noop_with_empty_axes"):
            axes = list(range(x.ndim))
        axes = sorted({range(x.ndim)[axis] for axis in axes})
        return keeping(reduction, x, axes) if call.get("keepdims", 1) else reduction(x, axes)

    return rewrite


def _softmax(call: OperatorCall) -> Value:
    x, axis = call[0], call.axis(-1 if call.opset >= 13 else 1)
    if call.opset >= 13:
        rows = move_axis(x, axis, -1)
        return move_axis(reshape(softmax_rows(call.op, reshape(rows, (-1, x.shape[axis]))), rows.shape), -1, axis)
    return reshape(softmax_rows(call.op, reshape(x, (math.prod(x.shape[:axis]), -1))), x.shape)


def softmax_rows(op: str, rows: Value) -> Value:
    """Softmax or LogSoftmax of each of [rows, width]."""
    if op == "LogSoftmax" or not isinstance(rows, View):
        shifted = subtract(rows, keeping(largest, rows, [1]))
        sums = keeping(total, exp(shifted), [1])
        return divide(exp(shifted), sums) if op == "Softmax" else subtract(shifted, log(sums))
    agent = AgentRows(rows)
    (cells,) = agent.rows
    width = cells.shape[1]
    results = []
    groups = cells if len(cells) <= _SEPARATE_SOFTMAX_ROWS else [cells]
    for part in groups:
        scores = gather(rows.graph, part)
        if scores.shape[-1] != width or scores.size == width:
            scores = scores.reshape((width,))
        results.append(scores.apply("Softmax", axis=len(scores.shape)).cells)
    return agent.for_all_agents(np.concatenate(results), rows.shape, rows.dtype)


def arg_max(x: Value, axis: int, *, last: bool = False) -> Value:
    """The index of the largest value, as a float that arithmetic can use. An output gets a real ArgMax instead."""
    count = x.shape[axis]
    if last:
        return subtract(count - 1, arg_max(move(x, lambda array: np.flip(array, axis)), axis))
    if not isinstance(x, View):
        return np.asarray(x.argmax(axis), np.int64)
    rows, outer_shape = as_rows(x, [axis])
    agent = AgentRows(rows)
    # Of the values that equal the largest, the first has the highest of these.
    countdown = np.arange(count, 0, -1.0)
    if len(agent.rows[0]) > _SEPARATE_ARGMAX_ROWS:
        ranks = multiply(retype(equal(rows, keeping(largest, rows, [1])), np.int64), countdown)
        return reshape(subtract(count, largest(ranks, [1])), outer_shape)
    results = []
    for cells in agent.rows[0]:
        scores = gather(x.graph, cells).flat()
        is_largest = (scores - scores.reduce("ReduceMax")).apply("Sign") + 1.0
        index = count - (is_largest * countdown).reduce("ReduceMax")
        x.graph.argmax_scores[index] = scores
        results.append(index.cells)
    return agent.for_all_agents(np.stack(results), outer_shape, np.int64)


def _arg(call: OperatorCall) -> Value:
    axis = call.axis(0)
    scores = call[0] if call.op == "ArgMax" else negate(call[0])
    index = arg_max(scores, axis, last=call.get("select_last_index", False))
    return move(index, lambda array: np.expand_dims(array, axis)) if call.get("keepdims", 1) else index


def _cumulative_sum(call: OperatorCall) -> Value:
    (axis,) = call.ints(1, "axis")
    count = call[0].shape[axis]
    check_size([count, count])
    weight = np.tri(count, k=-call.get("exclusive", 0), dtype=np.float32)
    return dense_along(call[0], axis, weight.T if call.get("reverse") else weight)


REWRITES: dict[str, Rewrite] = {
    "ArgMax": _arg,
    "ArgMin": _arg,
    "CumSum": _cumulative_sum,
    "GlobalAveragePool": lambda call: keeping(mean, call[0], range(2, call[0].ndim)),
    "GlobalMaxPool": lambda call: keeping(largest, call[0], range(2, call[0].ndim)),
    "LogSoftmax": _softmax,
    "ReduceL1": _reduce(lambda x, axes: total(absolute(x), axes)),
    "ReduceL2": _reduce(lambda x, axes: sqrt(total(multiply(x, x), axes))),
    "ReduceLogSum": _reduce(lambda x, axes: log(total(x, axes))),
    "ReduceLogSumExp": _reduce(log_sum_exp),
    "ReduceMax": _reduce(largest),
    "ReduceMean": _reduce(mean),
    "ReduceMin": _reduce(smallest),
    "ReduceProd": _reduce(product),
    "ReduceSum": _reduce(total),
    "ReduceSumSquare": _reduce(lambda x, axes: total(multiply(x, x), axes)),
    "Softmax": _softmax,
}
