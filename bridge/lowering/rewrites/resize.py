"""Resize, one axis at a time: nearest-neighbor moves data, and linear is a small matrix."""

from collections.abc import Callable

import numpy as np

from bridge.arrays import Array
from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.dense import dense_along
from bridge.lowering.graph import NoFormError, check_size
from bridge.lowering.rewrites.elementwise import maximum
from bridge.lowering.values import Value, pick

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
    return dense_along(x, axis, weights)


def largest_in_windows(x: Value, axis: int, inside: Array) -> Value:
    """A new `axis`, each element of which is the largest of the old ones that `inside` [new, old] marks."""
    members = np.argsort(~inside, axis=1, kind="stable")
    counts = inside.sum(1)
    result = None
    for rank in range(counts.max()):
        # A short window reads its first member again, which cannot change the maximum.
        taken = pick(x, (*[slice(None)] * axis, np.where(rank < counts, members[:, rank], members[:, 0])))
        result = taken if result is None else maximum(result, taken)
    assert result is not None
    return result


def _resize(call: OperatorCall) -> Value:
    x, mode, early = call[0], call.get("mode", "nearest"), call.opset < 11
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
            rounding = call.get("nearest_mode", ("floor" if scale > 1 else "ceil") if early else "round_prefer_floor")
            x = pick(x, (*[slice(None)] * (axis % x.ndim), _ROUNDING[rounding](positions).astype(int)))
        else:
            x = resample(x, axis, np.maximum(1 - np.abs(positions[:, None] - np.arange(old)), 0))
    return x


REWRITES: dict[str, Rewrite] = {"Resize": _resize, "Upsample": _resize}
