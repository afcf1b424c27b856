"""Resize, one axis at a time: nearest-neighbor moves data, and linear blends neighbors."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from bridge.arrays import Array
from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.dense import dense_along
from bridge.lowering.gather import gather
from bridge.lowering.refusals import NoFormError, check_size
from bridge.lowering.rewrites.elementwise import add, maximum, multiply
from bridge.lowering.values import AgentRows, Value, View, as_rows, move_axis, pick_along

# Picking, scaling and adding one neighbor costs about as much as this many multiplications of a dense layer.
_COST_OF_A_TAP = 4
_ROUNDING: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _positions(mode: str, old: int, new: int, scale: float) -> Array:
    """Where on the old axis each new element lies. In float32, because rounding decides the nearest neighbor."""
    index, factor = np.arange(new, dtype=np.float32), np.float32(scale)
    if mode == "asymmetric":
        return index / factor
    if mode == "align_corners":
        return index * (old - 1) / max(new - 1, 1)
    if mode == "pytorch_half_pixel" and new <= 1:
        return index
    if mode in ("half_pixel", "pytorch_half_pixel"):
        return (index + 0.5) / factor - 0.5
    raise NoFormError(f"uses the coordinate mode {mode!r}, which has no portable form")


def resample(x: Value, axis: int, weights: Array) -> Value:
    """Resize `axis` by weighted sums of a few neighbors each, as interpolation does. `weights` is [new, old]."""
    if weights.shape[0] == weights.shape[1] and (weights == np.eye(len(weights))).all():
        return x
    members, counts = _window_members(weights != 0)
    if not isinstance(x, View) or counts.max() * _COST_OF_A_TAP > weights.shape[1]:
        return dense_along(x, axis, weights)
    if _is_stored_last(x, axis):
        x = _stored_first(x, axis)
    result: Value = np.zeros(())
    later_axes = x.ndim - 1 - axis % x.ndim
    for tap, neighbors in enumerate(members.T):
        factors = np.where(tap < counts, weights[np.arange(len(weights)), neighbors], 0)
        factors = factors.reshape([-1] + [1] * later_axes)
        result = add(result, multiply(pick_along(x, axis, neighbors), factors))
    return result


def _window_members(inside: Array) -> tuple[Array, Array]:
    """List the old elements in each window, and count them. `inside` is [new, old] and marks them.

    The list is [new, the largest count]. A smaller window repeats its last element.
    """
    counts = inside.sum(1)
    members = np.argsort(~inside, axis=1, kind="stable")
    places = np.minimum(np.arange(counts.max()), np.maximum(counts - 1, 0)[:, None])
    return np.take_along_axis(members, places, 1), counts


def _is_stored_last(x: View, axis: int) -> bool:
    """Whether neighbors along `axis` are next to each other in their portable tensor."""
    first, second = np.moveaxis(x.ids, axis, -1)[(0,) * (x.ndim - 1)][:2]
    return bool(abs(second - first) == 1)


def _stored_first(x: View, axis: int) -> Value:
    """The same values, transposed once so that every tap copies whole rows."""
    rows, outer_shape = as_rows(x, [axis % x.ndim])
    agent = AgentRows(rows)
    columns = agent.rows[0].T
    cells = gather(x.graph, columns).cells.reshape(columns.shape).T
    return move_axis(agent.for_all_agents(cells, (*outer_shape, x.shape[axis]), x.dtype), -1, axis)


def pool_axis(op: str, x: Value, axis: int, inside: Array, divisors: Array) -> Value:
    """MaxPool or AveragePool along one axis, with any windows.

    `inside` is [new, old], and marks the elements of each window. `divisors`, [new], are those of an average.
    """
    if op == "AveragePool":
        return resample(x, axis, inside / divisors[:, None])
    members, _ = _window_members(inside)
    return reduce(maximum, (pick_along(x, axis, column) for column in members.T))


def _resize(call: OperatorCall) -> Value:
    x, mode = call[0], call.get("mode", "nearest")
    # Before opset 11 there are no settings for coordinates and rounding, and the scales are the second input.
    is_old = call.opset < 11
    if mode == "cubic" or call.get("antialias") or call.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise NoFormError("has a portable form only as plain nearest or linear interpolation")
    sizes = call.ints(3, "sizes")
    scales = call.setting(1 if is_old else 2, "scales")
    transform = call.get("coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel")
    for entry, axis in enumerate(call.get("axes", range(x.ndim))):
        old = x.shape[axis]
        if sizes:
            new = sizes[entry]
            scale = new / old
        else:
            scale = scales[entry]
            new = int(np.float32(scale) * old)
        if scale == 1:
            continue
        check_size([max(x.size // old, old), new])
        positions = _positions(transform, old, new, scale).clip(0, old - 1)
        if mode == "nearest":
            rounding = call.get("nearest_mode", "round_prefer_floor")
            if is_old:
                rounding = "floor" if scale > 1 else "ceil"
            x = pick_along(x, axis, _ROUNDING[rounding](positions).astype(int))
        else:
            distances = np.abs(positions[:, None] - np.arange(old))
            x = resample(x, axis, np.maximum(1 - distances, 0))
    return x


REWRITES: dict[str, Rewrite] = {"Resize": _resize, "Upsample": _resize}
