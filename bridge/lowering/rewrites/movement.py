"""Operators that only make constants or move data. None of them adds a node to the result."""

import math
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from bridge.arrays import Array
from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.refusals import check_size, dropout_in_training
from bridge.lowering.rewrites.logic import where
from bridge.lowering.values import (
    Value,
    broadcast,
    combine,
    concatenate,
    expand_dims,
    move,
    pick,
    pick_along,
    reshape,
    squeeze,
    transpose,
)


def _constant(call: OperatorCall) -> Array:
    ((name, value),) = call.attributes.items()
    if name == "value":
        return np.asarray(value)
    return np.asarray(value, np.float32 if "float" in name else np.int64)


def _constant_of_shape(call: OperatorCall) -> Value:
    fill = call.get("value", np.zeros(1, np.float32))
    return broadcast(fill.reshape(()), tuple(call.ints(0, "shape")))


def _expand(call: OperatorCall) -> Value:
    shape = np.broadcast_shapes(call[0].shape, tuple(call.ints(1, "shape")))
    return broadcast(call[0], shape)


def _range(call: OperatorCall) -> Array:
    start, limit, step = (call.constant(index, "bounds").item() for index in range(3))
    check_size([(limit - start) / step])
    return np.arange(start, limit, step, dtype=call[0].dtype)


def _reshape(call: OperatorCall) -> Value:
    sizes = call.ints(1, "shape")
    for axis, size in enumerate(sizes):
        if size == 0 and not call.get("allowzero"):
            sizes[axis] = call[0].shape[axis]
    return reshape(call[0], sizes)


def _flatten(call: OperatorCall) -> Value:
    shape, axis = call[0].shape, call.get("axis", 1)
    return reshape(call[0], (math.prod(shape[:axis]), math.prod(shape[axis:])))


def _slice(call: OperatorCall) -> Value:
    starts, ends = call.ints(1, "starts"), call.ints(2, "ends")
    axes = call.ints(3, "axes") or range(len(starts))
    steps = call.ints(4, "steps") or [1] * len(starts)
    index = [slice(None)] * call[0].ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        index[axis] = slice(max(start, -call[0].shape[axis]), end, step)
    return pick(call[0], tuple(index))


def _pieces(value: Value, axis: int, sizes: list[int]) -> list[Value]:
    """`value` cut along `axis` into pieces of these `sizes`. The last may come out shorter."""
    edges = accumulate(sizes, initial=0)
    return [pick_along(value, axis, slice(start, end)) for start, end in pairwise(edges)]


def _split(call: OperatorCall) -> list[Value]:
    axis = call.axis(0)
    equal_sizes = [math.ceil(call[0].shape[axis] / call.outputs)] * call.outputs
    return _pieces(call[0], axis, call.ints(1, "split") or equal_sizes)


def _split_to_sequence(call: OperatorCall) -> tuple[Value, ...]:
    axis, split = call.axis(0), np.asarray(call.setting(1, "split", 1))
    if split.ndim:
        sizes = split.tolist()
    else:
        count = math.ceil(call[0].shape[axis] / int(split))
        sizes = [int(split)] * count
    pieces = _pieces(call[0], axis, sizes)
    if call.optional(1) is None and not call.get("keepdims", 1):
        return tuple(squeeze(piece, axis) for piece in pieces)
    return tuple(pieces)


def _concat_from_sequence(call: OperatorCall) -> Value:
    axis, parts = call.attributes["axis"], call.inputs[0]
    if call.get("new_axis"):
        parts = [expand_dims(part, axis) for part in parts]
    return concatenate(parts, axis)


def _tile(call: OperatorCall) -> Value:
    repeats = call.ints(1, "repeats")
    check_size([call[0].size, *repeats])
    return move(call[0], lambda array: np.tile(array, repeats))


def _pad(call: OperatorCall) -> Value:
    value, pads = call[0], call.ints(1, "pads")
    axes = call.ints(3, "axes") or range(value.ndim)
    widths = [(0, 0)] * value.ndim
    crop = [slice(None)] * value.ndim  # Negative pads crop.
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        widths[axis] = max(before, 0), max(after, 0)
        crop[axis] = slice(max(-before, 0), min(after, 0) or None)
    value = pick(value, tuple(crop))
    check_size([size + sum(width) for size, width in zip(value.shape, widths, strict=True)])
    mode = call.get("mode", "constant")
    if mode != "constant":
        return move(value, lambda array: np.pad(array, widths, mode))
    fill = np.asarray(call.setting(2, "value", 0), value.dtype).reshape(())
    return combine([value, fill], lambda arrays: np.pad(arrays[0], widths, constant_values=arrays[1]))


def _trilu(call: OperatorCall) -> Value:
    value, diagonal = call[0], int(np.asarray(call.setting(1, "k", 0)).item())
    triangle = np.triu if call.get("upper", 1) else np.tril
    keep = triangle(np.ones(value.shape[-2:], bool), diagonal)
    return where(keep, value, np.zeros((), value.dtype))


def _depth_to_space(call: OperatorCall) -> Value:
    count, channels, height, width = call[0].shape
    block = call.attributes["blocksize"]
    if call.get("mode", "DCR") == "DCR":
        blocks = transpose(reshape(call[0], (count, block, block, -1, height, width)), (0, 3, 4, 1, 5, 2))
    else:
        blocks = transpose(reshape(call[0], (count, -1, block, block, height, width)), (0, 1, 4, 2, 5, 3))
    return reshape(blocks, (count, channels // block**2, height * block, width * block))


def _space_to_depth(call: OperatorCall) -> Value:
    count, channels, height, width = call[0].shape
    block = call.attributes["blocksize"]
    blocks = reshape(call[0], (count, channels, height // block, block, width // block, block))
    order = (0, 3, 5, 1, 2, 4) if call.get("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    return reshape(transpose(blocks, order), (count, -1, height // block, width // block))


def _dropout(call: OperatorCall) -> list[Any]:
    if np.any(call.setting(2, "training_mode", False)) and np.any(call.setting(1, "ratio", 0.5)):
        raise dropout_in_training()
    return [call[0], np.broadcast_to(True, call[0].shape)]


REWRITES: dict[str, Rewrite] = {
    "Concat": lambda call: concatenate(call.inputs, call.attributes["axis"]),
    "ConcatFromSequence": _concat_from_sequence,
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": _depth_to_space,
    "Dropout": _dropout,
    "Expand": _expand,
    "Flatten": _flatten,
    "Identity": lambda call: call[0],
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "SequenceAt": lambda call: call.inputs[0][call.ints(1, "position")[0]],
    "SequenceConstruct": lambda call: tuple(call.inputs),
    "Shape": lambda call: np.array(call[0].shape[call.get("start") : call.get("end")], np.int64),
    "Size": lambda call: np.array(call[0].size, np.int64),
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "SplitToSequence": _split_to_sequence,
    "Squeeze": lambda call: squeeze(call[0], tuple(call.ints(1, "axes")) or None),
    "Tile": _tile,
    "Transpose": lambda call: move(call[0], lambda array: array.transpose(call.get("perm"))),
    "Trilu": _trilu,
    "Unsqueeze": lambda call: expand_dims(call[0], call.ints(1, "axes")),
}
