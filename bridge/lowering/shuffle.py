"""Transpose, crop or repeat a large tensor with small convolutions.

Barracuda misreads a 4-D Transpose, and a selection matrix over an image would have billions of entries. But a tensor
laid out as one channel of rows, under a kernel of zeros and ones that spans a row, comes out with one of its axes moved
to the front. Any rearrangement that treats each axis on its own is a few such steps.
"""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from bridge.arrays import Array
from bridge.lowering.graph import PortableTensor

LONGEST_AXIS = 256
LARGEST_KERNEL = 1 << 20


@dataclass(frozen=True)
class _Step:
    """Channel i of the result holds, from each row of `row` values, the `kept` that begin at `offsets[i]`."""

    row: int
    kept: int
    offsets: Array


def shuffle(source: PortableTensor, positions: Array) -> PortableTensor | None:
    """The values of `source` at `positions`, or None if their order is not of that kind."""
    axes = _axes(positions)
    low, high = int(positions.min()), int(positions.max()) + 1
    for moved in range(1, len(axes) + 1):
        for start, end in ((low, high), (0, source.size)):
            if plan := _plan(end - start, low - start, axes, moved):
                steps, first = plan
                return reduce(_take_step, steps, source.slice(start, end)).slice(first, first + len(positions))
    return None


def _axes(positions: Array) -> list[Array]:
    """Offsets from zero for each axis, outermost first, whose outer sum is `positions` less its minimum."""
    axes: list[Array] = []
    while (count := len(positions)) > 1:
        small = [size for size in range(1, math.isqrt(count) + 1) if count % size == 0]
        for size in sorted({*small, *(count // size for size in small)})[1:]:
            rows = positions.reshape(-1, size)
            if (rows - rows[:, :1] == rows[0] - rows[0, 0]).all():
                break
        offsets, positions = rows[0] - rows[0].min(), rows[:, 0]
        if axes and size * len(axes[0]) <= LONGEST_AXIS:
            merged = np.add.outer(offsets, axes[0]).ravel()
            if not np.diff(merged, 2).any():
                axes[0] = merged
                continue
        axes.insert(0, offsets)
    return axes


def _plan(size: int, start: int, axes: list[Array], moved: int) -> tuple[list[_Step], int] | None:
    """Steps that bring the first `moved` axes to the front, and where the result then begins, if that is enough."""
    axes, steps = list(axes), []
    for index in reversed(range(moved)):
        offsets, reach = axes[index], int(axes[index].max())
        units = {other: int(np.gcd.reduce(axis)) for other, axis in enumerate(axes) if other != index}
        outer = {other: unit for other, unit in units.items() if unit > reach}
        row = math.gcd(size, *outer.values())
        kept = 1 + sum(int(axes[other].max()) for other in units if other not in outer)
        if start % row + reach + kept > row or len(offsets) * (row - kept + 1) > LARGEST_KERNEL:
            return None
        steps.append(_Step(row, kept, start % row + offsets))
        for other in outer:
            axes[other] = axes[other] // row * kept
        channel = size // row * kept
        axes[index] = np.arange(len(offsets)) * channel
        size, start = len(offsets) * channel, start // row * kept
    stride = 1
    for axis in reversed(axes):
        if (axis != np.arange(len(axis)) * stride).any():
            return None
        stride *= len(axis)
    return steps, start


def _take_step(tensor: PortableTensor, step: _Step) -> PortableTensor:
    kernel = step.offsets[:, None] == np.arange(step.row - step.kept + 1)
    return tensor.reshape((1, tensor.size // step.row, step.row)).conv(kernel[:, None, None], np.zeros(len(kernel)))
