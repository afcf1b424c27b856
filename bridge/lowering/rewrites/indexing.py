"""Look-ups and assignments. A constant index moves data; a computed one becomes a one-hot product."""

from collections.abc import Sequence

import numpy as np

from bridge.arrays import Array
from bridge.lowering.call import OperatorCall, Rewrite, normalize_axis
from bridge.lowering.dense import dense
from bridge.lowering.graph import finite
from bridge.lowering.pointwise import pointwise
from bridge.lowering.refusals import NoFormError, check_size
from bridge.lowering.rewrites.elementwise import add, multiply, relu, subtract
from bridge.lowering.rewrites.logic import cast, greater, where
from bridge.lowering.rewrites.reductions import arg_max, reduce_max, reduce_sum
from bridge.lowering.values import (
    Value,
    View,
    broadcast,
    combine,
    concatenate,
    crop,
    expand_dims,
    move,
    move_axis,
    pick,
    pick_along,
    reshape,
    retype,
    squeeze,
    stack,
    transpose,
)

MAX_TOP_K = 32
# float32 holds twice the square of a whole number exactly up to here.
_LARGEST_EXACT_ROOT = 2048


def _wrap_negative(index: Value, count: int) -> Value:
    """An index into `count` entries that may count from the end, as one that counts from the front."""
    is_negative = retype(greater(0, index), np.int64)
    return add(index, multiply(is_negative, count))


def one_hot(index: Value, count: int) -> Value:
    """Zeros and ones along a new last axis. A negative index counts from the end."""
    check_size([*index.shape, count])
    index = _wrap_negative(index, count)
    choices = np.arange(count)
    if not isinstance(index, View):
        return np.asarray(index[..., None] == choices, np.float32)
    column = retype(expand_dims(index, -1), np.float32)
    if 8 < count <= _LARGEST_EXACT_ROOT:
        # 1 - (index - choice)**2 is linear in the index and its square, so one Gemm writes it for every choice.
        powers = concatenate([column, multiply(column, column)], -1)
        weight = np.stack([2 * choices, -np.ones(count)], 1)
        return relu(dense(powers, weight, bias=1.0 - choices**2))
    distance = subtract(column, choices)
    return pointwise(lambda x: (1.0 - x.apply("Abs")).apply("Relu"), distance, dtype=np.float32)


def _one_hot_operator(call: OperatorCall) -> Value:
    off, on = call.constant(2, "values").astype(np.float64)
    index = cast(call[0], np.dtype(np.int64))
    depth = call.ints(1, "depth")[0]
    values = add(multiply(one_hot(index, depth), on - off), off)
    return retype(move_axis(values, -1, call.get("axis", -1)), call[2].dtype)


def take(data: Value, index: Value, axis: int) -> Value:
    """As numpy's, and as ONNX's Gather."""
    axis = normalize_axis(axis, data.ndim)
    before, count, after = data.shape[:axis], data.shape[axis], data.shape[axis + 1 :]
    if not isinstance(index, View):
        check_size([index.size, data.size // max(count, 1)])
        return move(data, lambda array: np.take(array, index, axis))
    table = reshape(move_axis(data, axis, -1), (-1, count))
    is_chosen = one_hot(reshape(index, (-1,)), count)
    if isinstance(table, View):
        entries = reduce_sum(multiply(expand_dims(is_chosen, 1), table), [2])
    else:
        if np.isinf(table).any():
            table = finite(table)  # The entries that are not chosen are multiplied by zero.
        entries = dense(is_chosen, table)
    entries = move_axis(reshape(entries, (index.size, *before, *after)), 0, axis)
    return retype(reshape(entries, before + index.shape + after), data.dtype)


def _element_index(index: Array, axis: int) -> tuple[Array, ...]:
    """The numpy index that GatherElements and ScatterElements mean."""
    grids: list[Array] = list(np.indices(index.shape, sparse=True))
    grids[axis] = index
    return tuple(grids)


def _reached_by(index: Value, data: Value, axis: int) -> Value:
    """The part of `data` that GatherElements or ScatterElements can reach: `index` may be smaller on the other axes."""
    shape = list(index.shape)
    shape[axis] = data.shape[axis]
    return crop(data, shape)


def _gather_elements(call: OperatorCall) -> Value:
    data, index, axis = call[0], call[1], call.axis(0)
    if not isinstance(index, View):
        return pick(data, _element_index(index, axis))
    # Both get a last axis of all that each index may choose.
    candidates = expand_dims(move_axis(_reached_by(index, data, axis), axis, -1), axis)
    is_chosen = one_hot(index, data.shape[axis])
    return retype(reduce_sum(multiply(is_chosen, candidates), [index.ndim]), data.dtype)


def _coordinates(call: OperatorCall) -> tuple[Array, ...]:
    """The indices of GatherND or ScatterND, [..., axes], as one array for each axis."""
    return tuple(np.moveaxis(call.constant(1, "indices"), -1, 0))


def _gather_nd(call: OperatorCall) -> Value:
    data, index, batch_dims = call[0], call[1], call.get("batch_dims", 0)
    if isinstance(index, View) and index.shape[-1] == 1 and not batch_dims:
        return take(data, squeeze(index, -1), 0)
    batch_grids = np.indices(index.shape[:-1], sparse=True)[:batch_dims]
    return pick(data, batch_grids + _coordinates(call))


def _assign(data: Value, index: tuple[Array | slice, ...], updates: Value) -> Value:
    """A copy of `data` after `data[index] = updates`."""

    def assigned(arrays: list[Array]) -> Array:
        result = arrays[0].copy()
        result[index] = arrays[1]
        return result

    return combine([data, updates], assigned)


def _scatter(call: OperatorCall) -> Value:
    data, index, updates = call[0], call[1], call[2]
    reduction = call.get("reduction", "none")
    if reduction != "none":
        raise NoFormError(f"combines values with {reduction!r}, which has no portable form")
    if call.op == "ScatterND":
        return _assign(data, _coordinates(call), updates)
    axis = call.axis(0)
    if not isinstance(index, View):
        return _assign(data, _element_index(index, axis), updates)
    part = _reached_by(index, data, axis)
    for entry in range(index.shape[axis]):
        is_target = move_axis(one_hot(pick_along(index, axis, entry), data.shape[axis]), -1, axis)
        part = where(is_target, pick_along(updates, axis, [entry]), part)
    return _assign(data, tuple(slice(size) for size in part.shape), part)


def advanced_index(data: Value, indices: Sequence[Value | None]) -> Value:
    """`data[indices]` as numpy and torch mean it, where some index is computed. None stands for a whole axis."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype.kind == "b" for index in given.values()):
        raise NoFormError("mixes a mask with computed indices, which has no portable form")
    computed_axes = [axis for axis, index in given.items() if isinstance(index, View)]
    constant_axes = [axis for axis in given if axis not in computed_axes]
    whole_axes = [axis for axis in range(data.ndim) if axis not in given]
    index_shape = np.broadcast_shapes(*(index.shape for index in given.values()))

    # The computed indices become one, into their axes flattened.
    flat_index = given[computed_axes[0]]
    count = data.shape[computed_axes[0]]
    for axis in computed_axes[1:]:
        size = data.shape[axis]
        row_start = multiply(_wrap_negative(flat_index, count), size)
        flat_index = add(row_start, _wrap_negative(given[axis], size))
        count *= size
    flat_index = broadcast(flat_index, index_shape)

    constant_sizes = [data.shape[axis] for axis in constant_axes]
    table = transpose(data, constant_axes + computed_axes + whole_axes)
    table = reshape(table, [*constant_sizes, count, -1])
    if constant_axes:
        constant_indices = tuple(np.broadcast_to(np.asarray(given[axis]), index_shape) for axis in constant_axes)
        candidates = pick(table, constant_indices)
        is_chosen = expand_dims(one_hot(flat_index, count), -1)
        chosen = reduce_sum(multiply(is_chosen, candidates), [len(index_shape)])
    else:
        chosen = take(table, flat_index, 0)
    whole_sizes = tuple(data.shape[axis] for axis in whole_axes)
    result = retype(reshape(chosen, index_shape + whole_sizes), data.dtype)

    # The axes of the indices take the place of those that they index, unless a whole axis lies between those.
    are_adjacent = max(given) - min(given) < len(given)
    if not are_adjacent:
        return result
    index_axes = np.arange(len(index_shape))
    return move(result, lambda array: np.moveaxis(array, index_axes, index_axes + min(given)))


def add_at(data: Value, places: Array, updates: Value) -> Value:
    """`data` with each of `updates` added at its flat place. A place may come several times."""
    result, updates = reshape(data, (-1,)), reshape(updates, (-1,))
    remaining = np.arange(places.size)
    while remaining.size:
        # Each round adds the first update that is left for each place.
        targets, first = np.unique(places.ravel()[remaining], return_index=True)
        sums = add(pick(result, targets), pick(updates, remaining[first]))
        result = _assign(result, (targets,), sums)
        remaining = np.delete(remaining, first)
    return reshape(result, data.shape)


def _top_k(call: OperatorCall) -> list[Value]:
    """Take the largest value that is left, k times."""
    (count,) = call.ints(1, "k")
    axis = call.axis(-1)
    if count > MAX_TOP_K:
        raise NoFormError(f"sorts {count} values; at most {MAX_TOP_K} have a portable form")
    sign = 1 if call.get("largest", 1) else -1
    scores = multiply(move_axis(call[0], axis, -1), sign)
    last = scores.ndim - 1
    values, indices = [], []
    for _ in range(count):
        index = arg_max(scores, last)
        values.append(multiply(reduce_max(scores, [last]), sign))
        indices.append(index)
        # The value that was taken drops below all others.
        scores = subtract(scores, multiply(one_hot(index, scores.shape[-1]), 1e35))
    return [retype(stack(values, axis), call[0].dtype), stack(indices, axis)]


REWRITES: dict[str, Rewrite] = {
    "Gather": lambda call: take(call[0], call[1], call.axis(0)),
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "OneHot": _one_hot_operator,
    "Scatter": _scatter,
    "ScatterElements": _scatter,
    "ScatterND": _scatter,
    "TopK": _top_k,
}
