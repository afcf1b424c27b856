"""Reductions without an axis, as in a dueling network's `advantage - advantage.mean()`.

Such code is written for one observation at a time. In a batch the reduction would span the agents, so the model takes
it over each agent's own values.
"""

from collections.abc import Collection
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from bridge.sources.user_code.watcher import calling_place, reduces_all_axes

_WITH_AXIS = {"mean": torch.mean, "sum": torch.sum, "max": torch.amax, "min": torch.amin}


class PerAgentReductions(TorchFunctionMode):
    """Keeps axis 0 in the reductions at these `places` of the user's code."""

    def __init__(self, places: Collection[str]) -> None:
        super().__init__()
        self.places = places

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if reduces_all_axes(name, args, kwargs) and args[0].ndim > 1 and calling_place() in self.places:
            reduce: Any = _WITH_AXIS[name]
            return reduce(args[0], dim=tuple(range(1, args[0].ndim)), keepdim=True)
        return func(*args, **(kwargs or {}))
