"""Named arrays from a checkpoint, turned into layers."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from bridge.errors import InputError
from bridge.policy.layers import Conv, LayerNorm, Linear, tensor
from bridge.policy.network import Cell

MAX_WEIGHTS = 4096


class Weights:
    """A view of a state dict under one prefix. All views of it share the record of what has been taken."""

    def __init__(self, arrays: Mapping[str, Any], label: str, prefix: str = "", taken: set[str] | None = None) -> None:
        if len(arrays) > MAX_WEIGHTS:
            message = f"{label} holds {len(arrays):,} weights; the limit is {MAX_WEIGHTS:,}. Check where it came from."
            raise InputError(message, code="too-large")
        self.arrays, self.label, self.prefix = arrays, label, prefix
        self.taken = set() if taken is None else taken

    def under(self, name: str | int) -> "Weights":
        return Weights(self.arrays, self.label, f"{self.prefix}{name}.", self.taken)

    @property
    def names(self) -> list[str]:
        """The names in this view, without its prefix."""
        return [name.removeprefix(self.prefix) for name in map(str, self.arrays) if name.startswith(self.prefix)]

    @property
    def unused(self) -> list[str]:
        """The full names in this view that were never taken: the sign of a network that we did not rebuild whole."""
        return [self.prefix + name for name in self.names if self.prefix + name not in self.taken]

    @property
    def indices(self) -> list[int]:
        """The numbered children, in order."""
        return sorted({int(match[1]) for name in self.names if (match := re.match(r"(\d{1,6})\.", name))})

    def __bool__(self) -> bool:
        return bool(self.names)

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.arrays

    def array(self, name: str, rank: int | None = None) -> np.ndarray[Any, Any]:
        """One array, in the precision that it was saved in."""
        full = self.prefix + name
        array = self.arrays.get(full)
        if not isinstance(array, np.ndarray) or not array.size or rank not in (None, array.ndim):
            raise InputError(
                f"{self.label} has no usable weight {full}. It is damaged, or holds a network that is not stock.",
                code="missing-weights",
            )
        if not np.isfinite(array).all():
            raise InputError(
                f"{self.label} holds NaN or infinity in {full}: training diverged. Use an earlier checkpoint.",
                code="nan-weights",
            )
        self.taken.add(full)
        return array

    def take(self, name: str, rank: int | None = None) -> Tensor:
        return tensor(self.array(name, rank))

    def optional(self, name: str) -> Tensor | None:
        return self.take(name) if name in self else None

    def linear(self) -> Linear:
        return Linear(self.take("weight", 2), self.optional("bias"))

    def conv(self, stride: int | Sequence[int], padding: Sequence[int] = (0, 0, 0, 0)) -> Conv:
        return Conv(self.take("weight", 4), self.optional("bias"), stride, padding)

    def layer_norm(self, epsilon: float) -> LayerNorm:
        return LayerNorm(self.take("weight"), self.optional("bias"), epsilon)

    def cells(self) -> list[Cell]:
        """The layers of a `torch.nn.LSTM` or `GRU`."""
        cells: list[Cell] = []
        while f"weight_ih_l{len(cells)}" in self:
            sides = [f"{side}_l{len(cells)}" for side in ("ih", "hh")]
            cells.append(Cell(*(Linear(self.take(f"weight_{s}", 2), self.optional(f"bias_{s}")) for s in sides)))
        return cells
