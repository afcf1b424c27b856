"""Numbers from a checkpoint as float32 tensors, and the base of the modules that hold them."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from bridge.errors import InputError

Values = ArrayLike | Tensor

MAX_TENSOR = 1 << 26


def tensor(values: Values) -> Tensor:
    """Make a float32 copy on the CPU."""
    if isinstance(values, Tensor):
        values = values.detach().float().cpu().numpy()
    return torch.from_numpy(np.array(values, np.float32))


def limit_tensor(values: int, what: str) -> None:
    """Refuse a tensor that is too large. A small file can ask for a size without holding as many numbers."""
    if values > MAX_TENSOR:
        message = f"{what} needs {values:,} values in one tensor; the limit is {MAX_TENSOR:,}. Train a smaller one."
        raise InputError(message, code="too-large")


class Constants(nn.Module):
    """A module whose keyword arguments become float32 buffers."""

    def __init__(self, **buffers: Values | None) -> None:
        super().__init__()
        for name, values in buffers.items():
            if values is None or (isinstance(values, Tensor) and values.dtype == torch.float32):
                self.register_buffer(name, values)
            else:
                self.register_buffer(name, tensor(values))
