"""Resize, one axis at a time: nearest-neighbor moves data, and linear blends neighbors."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from bridge.arrays import Array
from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.dense import dense_along
from bridge.lowering.gather import gather
from bridge.lowering.graph import NoFormError, check_size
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
    if mode in ("half_pixel", "pytorch_half_pixel"):
        return (index + 0.5) / factor - 0.5 if new > 1 or mode == "half_pixel" else index
    raise NoFormError(f"uses the coordinate mode {mode!r}, which has no portable form")


def resample(x: Value, axis: int, weights: Array) -> Value:
    """A new `axis`, each element of which is a weighted sum of a few old ones. `weights` is [new, old]."""
    if weights.shape[0] == weights.shape[1] and (weights == np.eye(len(weights))).all():
        return x
    members, counts = _window_members(weights != 0)
    if not isinstance(x, View) or counts.max() * _COST_OF_A_TAP > weights.shape[1]:
        return dense_along(x, axis, weights)
    if _is_stored_last(x, axis):
        x = _stored_first(x, axis)
    result: Value = np.zeros(())
    for tap in range(counts.max()):
        factors = np.where(tap < counts, weights[np.arange(len(weights)), members[:, tap]], 0)
        factors = factors.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
        result = add(result, multiply(pick_along(x, axis, members[:, tap]), factors))
    return result


def _window_members(inside: Array) -> tuple[Array, Array]:
    """The columns that each row of `inside` marks, and how many they are. A short row repeats its last."""
    counts = inside.sum(1)
    members = np.argsort(~inside, axis=1, kind="stable")
    places = np.minimum(np.arange(counts.max()), np.maximum(counts - 1, 0)[:, None])
    return np.take_along_axis(members, places, 1), counts


def _is_stored_last(x: View, axis: int) -> bool:
    first, second = np.moveaxis(x.ids, axis, -1)[(0,) * (x.ndim - 1)][:2]
    return bool(abs(second - first) == 1)


def _stored_first(x: View, axis: int) -> Value:
    """The same values, transposed once so that every tap copies whole rows."""
    rows, outer_shape = as_rows(x, [axis % x.ndim])
    agent = AgentRows(rows)
    columns = agent.rows[0].T
    cells = gather(x.graph, columns).cells.reshape(columns.shape).T
    return move_axis(agent.for_all_agents(cells, (*outer_shape, x.shape[axis]), x.dtype), -1, axis)


def largest_in_windows(x: Value, axis: int, inside: Array) -> Value:
    """A new `axis`, each element of which is the largest of the old ones that `inside` [new, old] marks."""
    members, _ = _window_members(inside)
    return reduce(maximum, (pick_along(x, axis, column) for column in members.T))


def _resize(call: OperatorCall) -> Value:
    x, mode = call[0], call.get("mode", "nearest")
    early = call.opset < 11
    if mode == "cubic" or call.get("antialias") or call.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise NoFormError("has a portable form only as plain nearest or linear interpolation")
    sizes, scales = call.ints(3, "sizes"), call.setting(1 if early else 2, "scales")
    transform = call.get("coordinate_transformation_mode", "asymmetric" if early else "half_pixel")
    for entry, axis in enumerate(call.get("axes", range(x.ndim))):
        old = x.shape[axis]
        new = sizes[entry] if sizes else int(np.float32(scales[entry]) * old)
        scale = new / old if sizes else scales[entry]
        if scale == 1:
            continue
        check_size([max(x.size // old, old), new])
        positions = _positions(transform, old, new, scale).clip(0, old - 1)
        if mode == "nearest":
            rounding = call.get("nearest_mode", "round_prefer_floor")
            if early:
                rounding = "floor" if scale > 1 else "ceil"
            x = pick_along(x, axis, _ROUNDING[rounding](positions).astype(int))
        else:
            x = resample(x, axis, np.maximum(1 - np.abs(positions[:, None] - np.arange(old)), 0))
    return x


REWRITES: dict[str, Rewrite] = {"Resize": _resize, "Upsample": _resize}
