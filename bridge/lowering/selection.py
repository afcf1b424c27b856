"""Pick and reorder the elements of one tensor, with the operators that only move data.

Any selection is one Gather over the flattened tensor, but that stores an index for each element and copies them one by
one. Most selections treat each axis on its own: a crop, a flip, a transposition, a repeat. Those axes are recovered
from the positions, so that the file has a Slice or a short Gather for each axis, and then a Transpose.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

import numpy as np

from bridge.arrays import Array
from bridge.lowering.graph import PortableTensor

COPYING_OPERATORS = ("Concat", "Gather", "Reshape", "Slice", "Transpose")

# Up to this many values, one Gather is quicker than several nodes.
_FEW_VALUES = 64
_FEW_RUNS = 4
# An axis that needs more indices than this is split in two, if it can be.
_LONG_AXIS = 512
# From this many values on, onnxruntime is quicker to transpose twice than to gather along the last axis.
_MANY_VALUES = 1024


@dataclass(frozen=True)
class _SourceAxis:
    """An axis of the source, of `length` elements `stride` apart, that feeds these axes of the result."""

    length: int
    stride: int
    indices: Array
    result_axes: list[int]


def select(source: PortableTensor, positions: Array) -> PortableTensor:
    """The elements of `source` at the flat `positions`."""
    is_one_run = not (np.diff(positions) != 1).any()
    if is_one_run and len(positions) == source.size:
        return source
    if is_one_run or len(positions) <= _FEW_VALUES:
        return _take(source, positions, source.size, 1)

    axes = _result_axes(positions)
    low, high = int(positions.min()), int(positions.max()) + 1
    whole = _source_axes(axes, low, source.size)
    # A block that begins at an odd place, as a frame in memory does, shows its axes only once it is cut out.
    cut_out = _source_axes(axes, 0, high - low)
    source_axes = whole
    if _index_count(cut_out) < _index_count(whole):
        source, source_axes = _take(source, np.arange(low, high), source.size, 1), cut_out

    # Outermost first, so that the elements inside each axis are still those of the source.
    order: list[int] = []
    for source_axis in source_axes:
        source = _take(source, source_axis.indices, source_axis.length, source_axis.stride)
        order += source_axis.result_axes
    lengths = [len(offsets) for offsets in axes]
    result = _transposed(source, order, lengths)
    for axis in reversed(range(len(axes))):
        if axis not in order:
            result = _repeated(result, lengths[axis], inner=math.prod(lengths[axis + 1 :]))
    return result


def concat(parts: Sequence[PortableTensor], axis: int) -> PortableTensor:
    """A Concat of tensors whose other axes agree."""
    length = sum(part.sizes[axis] for part in parts)
    return parts[0].graph.make("Concat", parts, parts[0].resized(axis, length), axis=axis)


def run_starts(indices: Array) -> list[int]:
    """Where each run of consecutive numbers begins."""
    return [0, *(np.flatnonzero(np.diff(indices) != 1) + 1).tolist()]


def _result_axes(positions: Array) -> list[Array]:
    """Recover the axes of a selection from its flat positions.

    Gives offsets from zero for each axis, outermost first, whose outer sum is `positions` less their minimum.
    For example, [5, 4, 3, 15, 14, 13] gives [0, 10] and [2, 1, 0].
    """
    axes: list[Array] = []
    while len(positions) > 1:
        length = _innermost_length(positions)
        axes.insert(0, positions[:length] - positions[:length].min())
        positions = positions[::length]
    return axes


def _innermost_length(positions: Array) -> int:
    """A length at which the positions fall into rows that differ only by a shift."""
    count = len(positions)
    steps = np.diff(positions)
    changes = np.flatnonzero(steps != steps[0])
    even_length = int(changes[0]) + 1 if changes.size else count
    if even_length > _LONG_AXIS and steps[0] not in (0, 1):
        shorter = [length for length in _divisors(even_length) if length**2 >= even_length]
        even_length = shorter[0]
    for length in (even_length, *_divisors(count)[1:]):
        if count % length == 0:
            rows = positions.reshape(-1, length)
            pattern = rows[0] - rows[0, 0]
            if (rows[-1] - rows[-1, 0] == pattern).all() and (rows - rows[:, :1] == pattern).all():
                return length
    return count


def _divisors(number: int) -> list[int]:
    small = [divisor for divisor in range(1, math.isqrt(number) + 1) if number % divisor == 0]
    return sorted({*small, *(number // divisor for divisor in small)})


def _source_axes(axes: list[Array], start: int, size: int) -> list[_SourceAxis]:
    """A shape for a source of `size` elements, outermost axis first, such that each of `axes` moves along only one.

    `start` is the lowest position that is read. An axis that only repeats moves along none.
    """
    units = {axis: int(np.gcd.reduce(offsets)) for axis, offsets in enumerate(axes) if offsets.any()}
    remaining = sorted(units, key=lambda axis: units[axis])
    source_axes: list[_SourceAxis] = []
    stride = 1
    members: list[int] = []  # The axes of the result that move along the source axis which is being built.
    reach = 0  # The largest offset of all the axes so far.
    while remaining:
        members.append(remaining.pop(0))
        reach += int(axes[members[-1]].max())
        outer_stride = math.gcd(size, *(units[axis] for axis in remaining))
        if start % outer_stride + reach < outer_stride:
            members.sort()
            offsets = reduce(np.add.outer, [axes[axis] for axis in members]).ravel()
            indices = (start % outer_stride + offsets) // stride
            source_axes.insert(0, _SourceAxis(outer_stride // stride, stride, indices, members))
            stride, members = outer_stride, []
    return source_axes or [_SourceAxis(size, 1, np.array([start]), [])]


def _index_count(source_axes: list[_SourceAxis]) -> int:
    """How many indices the file would hold."""
    return sum(len(axis.indices) for axis in source_axes if len(run_starts(axis.indices)) > 1)


def _take(tensor: PortableTensor, indices: Array, length: int, inner: int) -> PortableTensor:
    """`tensor`, seen as [the rest, length, inner], at `indices` of the middle axis."""
    starts = run_starts(indices)
    if len(starts) == 1 and len(indices) == length:
        return tensor
    outer = tensor.size // (length * inner)
    has_long_runs = len(starts) <= _FEW_RUNS and len(indices) > _FEW_VALUES
    needs_gather = len(starts) > 1 and not has_long_runs
    if needs_gather and inner == 1 and outer >= 8 and outer * len(indices) >= _MANY_VALUES:
        columns = _take(_swapped(tensor, outer, length, 1), indices, length, outer)
        return _swapped(columns, len(indices), outer, 1)
    tensor, axis = tensor.with_axis(length, inner)
    if needs_gather:
        return tensor.graph.make("Gather", [tensor], tensor.resized(axis, len(indices)), [indices], axis=axis)
    runs = []
    for start, end in pairwise([*starts, len(indices)]):
        runs.append(tensor.slice(axis, int(indices[start]), int(indices[end - 1]) + 1))
    return runs[0] if len(runs) == 1 else concat(runs, axis)


def _transposed(tensor: PortableTensor, order: list[int], lengths: list[int]) -> PortableTensor:
    """A tensor whose axes are in `order`, with them sorted. The portable Transpose only swaps two axes."""
    while order:
        # The axes that belong first move in front of those that are before them now.
        wanted = sorted(order)
        start = order.index(wanted[0])
        end = start + 1
        while end < len(order) and order[end] == wanted[end - start]:
            end += 1
        if start:
            sizes = [lengths[axis] for axis in order]
            before = math.prod(sizes[:start])
            moved = math.prod(sizes[start:end])
            inner = math.prod(sizes[end:])
            tensor = _swapped(tensor, before, moved, inner)
        order = order[:start] + order[end:]
    return tensor


def _swapped(tensor: PortableTensor, first: int, second: int, inner: int) -> PortableTensor:
    """`tensor`, seen as [the rest, first, second, inner], with the two middle axes swapped."""
    shape = (first, second) if inner == 1 else (first, second, inner)
    if tensor.shape[-len(shape) :] != shape:
        tensor = tensor.reshape(shape)
    axis = len(tensor.sizes) - len(shape)
    return tensor.swap_axes(axis, axis + 1)


def _repeated(tensor: PortableTensor, times: int, inner: int) -> PortableTensor:
    """`tensor` with each run of `inner` elements repeated."""
    if inner > 1:
        return _take(tensor, np.zeros(times, np.int64), 1, inner)
    image = tensor if len(tensor.shape) == 3 else tensor.reshape((tensor.size, 1, 1))
    scales = np.array([1, 1, 1, times], np.float32)
    return image.graph.make("Upsample", [image], image.resized(3, image.shape[2] * times), [scales], mode="nearest")


def cells_before(tensor: PortableTensor) -> Array:
    """For each element of a Slice, Gather, Concat, Transpose or Reshape, the cell that it is a copy of."""
    sources = [source.cells.reshape(source.sizes) for source in tensor.inputs]
    attributes = tensor.attributes
    cells = sources[0]
    if tensor.op == "Concat":
        cells = np.concatenate(sources, attributes["axis"])
    elif tensor.op == "Gather":
        cells = cells.take(tensor.weights[0], attributes["axis"])
    elif tensor.op == "Slice":
        cells = cells.take(range(attributes["starts"][0], attributes["ends"][0]), attributes["axes"][0])
    elif tensor.op == "Transpose":
        cells = cells.transpose(attributes["perm"])
    return cells.ravel()
