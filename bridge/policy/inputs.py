"""What a policy reads."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from bridge.arrays import Array
from bridge.checkpoints.spaces import DiscreteSpace, Leaf, MultiBinarySpace

Layout = Literal["chw", "hwc"]
# `bridge.envs` ends an image's key with its layout, since a checkpoint records nothing but the space.
_LAYOUT_BY_KEY_ENDING: dict[str, Layout] = {"_chw": "chw", "_hwc": "hwc"}


@dataclass(frozen=True)
class Input:
    """One observation, as the training environment gave it.

    `key` is its place in a Dict or Tuple space, with dots between levels. An input with `categories` holds one index,
    counted from 0, for each. An image has a `layout`, and `pixel_range` is the values of black and white, if known.
    `layout_guessed` says that only its shape suggested the layout.

    `bounds` is the low and the high of its space, each of `shape` and perhaps infinite. `whole` says that the space
    holds whole numbers.
    """

    shape: tuple[int, ...]
    key: str = ""
    categories: tuple[int, ...] = ()
    layout: Layout | None = None
    pixel_range: tuple[float, float] | None = None
    bounds: tuple[Array, Array] | None = field(default=None, compare=False, repr=False)
    whole: bool = field(default=False, compare=False)
    layout_guessed: bool = field(default=False, compare=False)
    # Set on an input that is the mask of the discrete actions: where it comes from if the profile lists no sensors.
    action_mask: Literal["unity", "sensor"] | None = None

    @staticmethod
    def of_image(
        shape: tuple[int, ...], key: str, bounds: tuple[Array, Array] | None, layout: Layout | None = None
    ) -> "Input":
        """Describe a 3-D observation. Without `layout`, its smaller end is taken for its channels."""
        layout = layout or _LAYOUT_BY_KEY_ENDING.get(key[-4:])
        guessed = layout is None
        if guessed:
            layout = "chw" if shape[0] < shape[2] else "hwc"
        pixel_range = None
        if bounds is not None:
            ends = (float(bounds[0].min()), float(bounds[1].max()))
            if ends in ((0, 1), (0, 255)):
                pixel_range = ends
        return Input(shape, key, layout=layout, pixel_range=pixel_range, bounds=bounds, layout_guessed=guessed)

    @property
    def size(self) -> int:
        """How many values it holds."""
        return math.prod(self.shape)

    def first_part(self, axis: int, size: int) -> "Input":
        """Describe the first `size` entries along an axis, such as one frame of a stack."""
        shape = list(self.shape)
        shape[axis] = size
        bounds = None
        if self.bounds is not None:
            bounds = _frame_bounds(self.bounds[0], axis, size), _frame_bounds(self.bounds[1], axis, size)
        categories = self.categories[: math.prod(shape)]
        return replace(self, shape=tuple(shape), categories=categories, bounds=bounds)

    def __str__(self) -> str:
        text = f"{self.key} {list(self.shape)}".lstrip()
        if self.layout:
            text += f" ({self.layout.upper()} image)"
        if self.categories:
            text += f" (index into {list(self.categories)})"
        return text


def input_of(key: str, space: Leaf, layout: Layout | None = None) -> Input:
    """Describe one leaf of an observation space. Without `layout`, an image's smaller end is its channels."""
    if isinstance(space, DiscreteSpace):
        return Input((len(space.sizes),), key, categories=space.sizes)
    shape = space.shape or (1,)
    if isinstance(space, MultiBinarySpace):
        return Input(shape, key, bounds=(np.broadcast_to(0.0, shape), np.broadcast_to(1.0, shape)), whole=True)
    bounds = (space.low.reshape(shape), space.high.reshape(shape))
    one = Input.of_image(shape, key, bounds, layout) if len(shape) == 3 else Input(shape, key, bounds=bounds)
    return replace(one, whole=space.dtype.kind != "f")


def within_bounds(values: Array, low: Array, high: Array, whole: Array | bool) -> Array:
    """Make test values legal. One beyond a bound is mirrored at it, so that they do not all end up on the bound."""
    with np.errstate(all="ignore"):
        span = np.where(high > low, high - low, 1)
        values = np.where(values < low, low + (low - values) % span, values)
        values = np.where(values > high, high - (values - high) % span, values)
    legal: Array = np.clip(np.where(whole, values.round(), values), low, high)
    return legal


def _frame_bounds(bound: Array, axis: int, size: int) -> Array:
    """One frame's share of a stack's low or high. SB3 writes those as a, a, b, b for frames that run a, b, a, b."""
    frames = bound.shape[axis] // size
    every_few = bound.take(range(0, bound.shape[axis], frames), axis)
    if np.array_equal(np.repeat(every_few, frames, axis), bound):
        return every_few
    return bound.take(range(size), axis)
