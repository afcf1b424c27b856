"""A saved space as gym's own object, for user code that is built from one."""

import importlib
from collections import OrderedDict
from typing import Any

from bridge.checkpoints.spaces import Box, CompositeSpace, DiscreteSpace, Space


def gym_space(space: Space, package: str = "gymnasium") -> Any:
    spaces = importlib.import_module(package).spaces
    if isinstance(space, CompositeSpace):
        parts = OrderedDict((key, gym_space(part, package)) for key, part in space.spaces.items())
        return spaces.Tuple(list(parts.values())) if space.is_tuple else spaces.Dict(parts)
    if isinstance(space, Box):
        return spaces.Box(space.low.astype(space.dtype), space.high.astype(space.dtype), dtype=space.dtype.type)
    if isinstance(space, DiscreteSpace):
        return spaces.MultiDiscrete(list(space.sizes)) if space.multi else spaces.Discrete(space.sizes[0])
    return spaces.MultiBinary(space.shape[0] if len(space.shape) == 1 else space.shape)
