"""What a policy reads."""

import math
from dataclasses import dataclass
from typing import Literal

from bridge.checkpoints.spaces import Box, DiscreteSpace, Leaf

Layout = Literal["chw", "hwc"]


@dataclass(frozen=True)
class Input:
    """One observation, as the training environment gave it.

    `key` is its place in a Dict or Tuple space, with dots between levels. An input with `categories` holds one index,
    counted from 0, for each. An image has a `layout`, and `pixel_range` is the values of black and white, if known.
    """

    shape: tuple[int, ...]
    key: str = ""
    categories: tuple[int, ...] = ()
    layout: Layout | None = None
    pixel_range: tuple[float, float] | None = None

    @property
    def size(self) -> int:
        """How many values it holds."""
        return math.prod(self.shape)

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
    if not isinstance(space, Box) or len(space.shape) != 3:
        return Input(space.shape or (1,), key)
    bounds = float(space.low.min()), float(space.high.max())
    pixel_range = bounds if bounds in ((0, 1), (0, 255)) else None
    if layout is None:
        layout = "chw" if space.shape[0] < space.shape[2] else "hwc"
    return Input(space.shape, key, layout=layout, pixel_range=pixel_range)
