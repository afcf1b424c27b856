"""Telling, by trying it, whether a function only scales, shifts and clips each value, and perhaps reorders the axes."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bridge.arrays import Array
from bridge.checkpoints.spaces import Box

Function = Callable[[Array], Array]

_MAGNITUDES = 10 ** np.arange(-3, 9.5, 0.5)
_GRID = np.concatenate([-_MAGNITUDES[::-1], [0], _MAGNITUDES])
_POINTS = 17
# A wrapper may compute in float32.
_TOLERANCE = 4e-6


@dataclass(frozen=True, eq=False)
class ElementwiseMap:
    """`clip(x * scale + offset, low, high)`, transposed by `axes`, and then given `shape`. The arrays are flat."""

    scale: Array
    offset: Array
    low: Array
    high: Array
    axes: tuple[int, ...]
    shape: tuple[int, ...]

    @property
    def rescales(self) -> bool:
        """Whether it scales or shifts any value."""
        return bool((self.scale != 1).any() or self.offset.any())

    @property
    def clips(self) -> bool:
        """Whether it limits any value."""
        return bool(np.isfinite(self.low).any() or np.isfinite(self.high).any())

    @property
    def transposes(self) -> bool:
        """Whether it reorders the axes."""
        return self.axes != tuple(sorted(self.axes))

    def explains(self, x: Array, y: Array) -> bool:
        """Tell whether `y` is what this map gives for `x`, both [samples, size] and in the order of `x`."""
        expected = np.clip(x * self.scale + self.offset, self.low, self.high)
        allowed = _TOLERANCE * (np.abs(expected) + np.abs(self.offset)) + 1e-12
        return bool((np.abs(y - expected) <= allowed).all())


def identify(function: Function, space: Box, seen: Array, *, within_bounds: bool) -> ElementwiseMap | None:
    """Find the map that `function` computes on [samples, *shape] values of `space`, if it is one.

    Floats of any size are tried, since a wrapper often leaves its space as it was, unless they must be `within_bounds`.
    The map must also hold for the values in `seen`, among which the function was found to change something.
    """
    low, high = np.full(space.low.size, _GRID[0]), np.full(space.low.size, _GRID[-1])
    if within_bounds or space.dtype.kind != "f":
        low, high = space.low.ravel().clip(min=_GRID[0]), space.high.ravel().clip(max=_GRID[-1])
    shape = function(low.reshape(1, *space.shape).astype(space.dtype)).shape[1:]
    if np.prod(shape) != len(low):
        return None
    if len(space.shape) > 4:  # There are too many orders of its axes to try.
        return None
    orders = list(itertools.permutations(range(len(space.shape))))
    orders.sort(key=lambda axes: tuple(space.shape[axis] for axis in axes) != shape)  # The likely ones first.
    for axes in orders:
        prober = _Prober(function, space, axes, shape)
        found = prober.fit(low, high)
        if found is None:
            continue
        x, y = prober.run(seen.reshape(len(seen), -1))
        if found.explains(x, y):
            return found
    return None


class _Prober:
    """Runs the function on flat values, and undoes one way in which it may have reordered them."""

    def __init__(self, function: Function, space: Box, axes: tuple[int, ...], shape: tuple[int, ...]) -> None:
        self.function = function
        self.space = space
        self.axes = axes
        self.shape = shape

    def run(self, x: Array) -> tuple[Array, Array]:
        """Return `x` as the space's type can hold it, and the results."""
        if self.space.dtype.kind != "f":
            x = x.round()
        x = x.astype(np.float32).astype(self.space.dtype)
        y = self.function(x.reshape(len(x), *self.space.shape))
        transposed_shape = [self.space.shape[axis] for axis in self.axes]
        inverse_axes = [int(axis) + 1 for axis in np.argsort(self.axes)]
        y = y.reshape(len(x), *transposed_shape).transpose(0, *inverse_axes)
        return x.astype(np.float64), y.reshape(len(x), -1).astype(np.float64)

    def fit(self, low: Array, high: Array) -> ElementwiseMap | None:
        """Fit a clipped line to each value between `low` and `high`. None if the function is anything else."""
        x, y = self.run(np.clip(_GRID[:, None], low, high))
        first, last = y[0], y[-1]
        # A value that never changes may be one that the wrapper takes from elsewhere.
        if not np.isfinite(y).all() or (first == last).any():
            return None
        # Between a clip's two ends there may be too few points to draw a line through, so look closer there.
        for _ in range(10):
            sloped = (y != first) & (y != last)
            if sloped.sum(0).min() >= 4:
                break
            start = np.where(y == first, x, -np.inf).max(0)
            end = np.where(y == last, x, np.inf).min(0)
            more_x, more_y = self.run(np.linspace(start, end, _POINTS))
            x, y = np.concatenate([x, more_x]), np.concatenate([y, more_y])

        found = self._line_through(x, y, first, last)
        # Until now all values rose together. Mixing them shows whether each result depends on its own value alone.
        random = np.random.default_rng(0)
        mixed = np.take_along_axis(x, random.integers(0, len(x), (48, x.shape[1])), 0)
        mixed_x, mixed_y = self.run(np.clip(mixed * random.uniform(0.3, 1, mixed.shape), low, high))
        return found if found.explains(x, y) and found.explains(mixed_x, mixed_y) else None

    def _line_through(self, x: Array, y: Array, at_lowest: Array, at_highest: Array) -> ElementwiseMap:
        """The clipped line through each column of [points, size] values. The other two are its results at the ends."""
        columns = np.arange(x.shape[1])
        sloped = (y != at_lowest) & (y != at_highest)
        has_two_points = np.where(sloped, x, -np.inf).max(0) > np.where(sloped, x, np.inf).min(0)
        sloped[:, ~has_two_points] = True  # Whole numbers, of which there are only two or three.

        # The slope comes from the outermost points that are not clipped.
        left = np.where(sloped, x, np.inf).argmin(0)
        right = np.where(sloped, x, -np.inf).argmax(0)
        scale = (y[right, columns] - y[left, columns]) / (x[right, columns] - x[left, columns])

        # The offset comes from the point nearest to zero, where rounding harms it least.
        nearest = np.where(sloped, np.abs(x), np.inf).argmin(0)
        offset = y[nearest, columns] - scale * x[nearest, columns]
        offset[np.abs(offset) < _TOLERANCE / 10 * np.abs(y[nearest, columns])] = 0

        # An end is a clip only if the line runs past it.
        line = x * scale + offset
        slack = _TOLERANCE * (np.abs(line) + np.abs(offset))
        low = np.minimum(at_lowest, at_highest)
        high = np.maximum(at_lowest, at_highest)
        low = np.where((line + slack < low).any(0), low, -np.inf)
        high = np.where((line - slack > high).any(0), high, np.inf)
        return ElementwiseMap(scale, offset, low, high, self.axes, self.shape)
