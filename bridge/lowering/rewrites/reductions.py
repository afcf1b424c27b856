"""Reductions, Softmax and ArgMax along any axes of one agent's data."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from bridge.arrays import Array
from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.dense import dense, dense_along
from bridge.lowering.gather import FEW_RUNS, gather, run_starts
from bridge.lowering.graph import PortableGraph, PortableTensor, check_size
from bridge.lowering.rewrites.elementwise import (
    absolute,
    add,
    divide,
    exp,
    log,
    maximum,
    multiply,
    negate,
    sqrt,
    subtract,
)
from bridge.lowering.rewrites.logic import equal
from bridge.lowering.values import AgentRows, Value, View, as_lanes, concatenate, move, move_axis, pick, reshape, retype

# Up to this many lanes each get a reduction of their own; more are handled together.
SEPARATE_LANES = 8
Reduction: TypeAlias = Callable[[Value, Sequence[int]], Value]


def _in_any_order(graph: PortableGraph, cells: Array) -> PortableTensor:
    return gather(graph, np.sort(cells) if len(run_starts(cells)) > FEW_RUNS else cells)


def _sum(x: Value, axes: Sequence[int], op: str) -> Value:
    if not isinstance(x, View):
        return np.asarray((np.sum if op == "ReduceSum" else np.mean)(x, tuple(axes)), x.dtype)
    rows, outer = as_lanes(x, axes)
    width = rows.shape[1]
    if width == 1:
        return reshape(rows, outer)
    lanes = AgentRows(rows)
    (cells,) = lanes.rows
    if len(cells) == 1:
        return lanes.for_all_agents(_in_any_order(x.graph, cells[0]).reduce(op).cells, outer, x.dtype)
    if op == "ReduceMean" and len(run_starts(cells.ravel())) == 1:
        image = gather(x.graph, cells.ravel())
        if len(image.shape) == 3 and image.shape[0] == len(cells):
            return lanes.for_all_agents(
                x.graph.make("GlobalAveragePool", [image], (len(cells), 1, 1)).cells, outer, x.dtype
            )
    return reshape(dense(rows, np.full((1, width), 1.0 if op == "ReduceSum" else 1 / width)), outer)


def total(x: Value, axes: Sequence[int]) -> Value:
    return _sum(x, axes, "ReduceSum")


def mean(x: Value, axes: Sequence[int]) -> Value:
    return _sum(x, axes, "ReduceMean")


def _halving(rows: Value, join: Callable[..., Value]) -> Value:
    """Reduce [lanes, width] to [lanes] by joining halves."""
    if isinstance(rows, View):
        # Stored lane-last, each half is one slice.
        lanes = AgentRows(rows)
        (cells,) = lanes.rows
        stored = gather(rows.graph, cells.T.ravel()).cells.reshape(cells.shape[::-1]).T
        rows = lanes.for_all_agents(stored, rows.shape, rows.dtype)
    columns = move_axis(rows, 1, 0)
    while (half := columns.shape[0] // 2) > 0:
        joined = join(pick(columns, slice(half)), pick(columns, slice(half, 2 * half)))
        columns = concatenate([joined, pick(columns, slice(2 * half, None))], 0)
    return pick(columns, 0)


def largest(x: Value, axes: Sequence[int]) -> Value:
    if not isinstance(x, View):
        return np.asarray(x.max(tuple(axes)))
    rows, outer = as_lanes(x, axes)
    lanes = AgentRows(rows)
    (cells,) = lanes.rows
    if len(cells) > SEPARATE_LANES or cells.shape[1] == 1:
        return reshape(_halving(rows, maximum), outer)
    results = [_in_any_order(x.graph, lane).reduce("ReduceMax").cells for lane in cells]
    return lanes.for_all_agents(np.stack(results), outer, x.dtype)


def smallest(x: Value, axes: Sequence[int]) -> Value:
    return negate(largest(negate(x), axes)) if isinstance(x, View) else np.asarray(x.min(tuple(axes)))


def product(x: Value, axes: Sequence[int]) -> Value:
    if not isinstance(x, View):
        return np.asarray(x.prod(tuple(axes)), x.dtype)
    rows, outer = as_lanes(x, axes)
    return reshape(_halving(rows, multiply), outer)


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
    if op == "Softmax" and isinstance(rows, View) and len((lanes := AgentRows(rows)).rows[0]) <= SEPARATE_LANES:
        scores = [gather(rows.graph, lane).flat() for lane in lanes.rows[0]]
        results = [rows.graph.make("Softmax", [lane], lane.shape, axis=1).cells for lane in scores]
        return lanes.for_all_agents(np.stack(results), rows.shape, rows.dtype)
    shifted = subtract(rows, keeping(largest, rows, [1]))
    sums = keeping(total, exp(shifted), [1])
    return divide(exp(shifted), sums) if op == "Softmax" else subtract(shifted, log(sums))


def arg_max(x: Value, axis: int, last: bool = False) -> Value:
    """The index of the largest value, as a float that arithmetic can use. An output gets a real ArgMax instead."""
    count = x.shape[axis]
    if last:
        return subtract(count - 1, arg_max(move(x, lambda array: np.flip(array, axis)), axis))
    if not isinstance(x, View):
        return np.asarray(x.argmax(axis), np.int64)
    rows, outer = as_lanes(x, [axis])
    lanes, countdown = AgentRows(rows), np.arange(count, 0, -1.0)
    if len(lanes.rows[0]) > 8 * SEPARATE_LANES:
        ranks = multiply(retype(equal(rows, keeping(largest, rows, [1])), np.int64), countdown)
        return reshape(subtract(count, largest(ranks, [1])), outer)
    results = []
    for lane in lanes.rows[0]:
        scores = gather(x.graph, lane).flat()
        hits = (scores - scores.reduce("ReduceMax")).apply("Sign") + 1.0
        index = count - (hits * countdown).reduce("ReduceMax")
        x.graph.argmax_scores[index] = scores
        results.append(index.cells)
    return lanes.for_all_agents(np.stack(results), outer, np.int64)


def _arg(call: OperatorCall) -> Value:
    axis = call.axis(0)
    index = arg_max(call[0] if call.op == "ArgMax" else negate(call[0]), axis, call.get("select_last_index", False))
    return move(index, lambda array: np.expand_dims(array, axis)) if call.get("keepdims", 1) else index


def _cumulative_sum(call: OperatorCall) -> Value:
    (axis,) = call.ints(1, "axis")
    check_size([count := call[0].shape[axis], count])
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
