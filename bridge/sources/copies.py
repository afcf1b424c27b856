"""Copying a live module, so that the user's own is left as it is."""

import copy

from torch import Tensor, nn


def detached(module: nn.Module) -> nn.Module:
    """A float32 copy on the CPU. A tensor kept from a forward pass cannot be deep-copied as it is."""
    kept = [value for part in module.modules() for value in vars(part).values() if isinstance(value, Tensor)]
    return copy.deepcopy(module, {id(value): value.detach().clone() for value in kept}).cpu().float()
