"""Named arrays from a checkpoint, turned into layers."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.errors import InputError, UnsupportedError
from bridge.messages import listing
from bridge.policy.constants import tensor
from bridge.policy.layers import Conv, LayerNorm, Linear
from bridge.policy.layers import activation as named_activation
from bridge.policy.network import Cell
from bridge.policy.steps import Affine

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
        """Narrow the view to one child."""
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
        numbers = set()
        for name in self.names:
            if match := re.match(r"(\d{1,6})\.", name):
                numbers.add(int(match[1]))
        return sorted(numbers)

    @property
    def children(self) -> list["Weights"]:
        """A view of each numbered child, in order."""
        return [self.under(index) for index in self.indices]

    @property
    def output_size(self) -> int:
        """The number of output features or channels of the layer in this view."""
        return len(self.array("weight"))

    def __bool__(self) -> bool:
        return bool(self.names)

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.arrays

    def array(self, name: str, rank: int | None = None) -> Array:
        """Take one array, in the precision that it was saved in."""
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
        """Take one weight as a float32 tensor. `rank` is how many axes it must have."""
        return tensor(self.array(name, rank))

    def optional(self, name: str) -> Tensor | None:
        """Take one weight, if it is there."""
        return self.take(name) if name in self else None

    def linear(self) -> Linear:
        """Rebuild an `nn.Linear`."""
        return Linear(self.take("weight", 2), self.optional("bias"))

    def conv(self, stride: int | Sequence[int], padding: Sequence[int] = (0, 0, 0, 0)) -> Conv:
        """Rebuild an `nn.Conv2d`. `padding` is (left, right, top, bottom)."""
        return Conv(self.take("weight", 4), self.optional("bias"), stride, padding)

    def layer_norm(self, epsilon: float) -> LayerNorm:
        """Rebuild an `nn.LayerNorm`."""
        return LayerNorm(self.take("weight"), self.optional("bias"), epsilon)

    def batch_norm(self, epsilon: float, *, image: bool = False) -> Affine:
        """Rebuild an `nn.BatchNorm1d`, or with `image` an `nn.BatchNorm2d`, in eval mode."""
        scale, offset = self.batch_norm_terms(epsilon)
        shape = (-1, 1, 1) if image else (-1,)
        return Affine(scale.reshape(shape), offset.reshape(shape))

    def batch_norm_terms(self, epsilon: float) -> tuple[Array, Array]:
        """The scale and the offset for each channel that a batch norm comes to in eval mode."""
        self.optional("num_batches_tracked")
        gain = self.array("weight", 1) if "weight" in self else 1
        bias = self.array("bias", 1) if "bias" in self else 0
        scale = gain / np.sqrt(self.array("running_var", 1).astype(np.float64) + epsilon)
        return scale, bias - self.array("running_mean", 1) * scale

    def mlp(
        self,
        activation: "str | Callable[[Weights], nn.Module]",
        *,
        activate_last: bool,
        layer: "Callable[[Weights], nn.Module] | None" = None,
        layer_norm_epsilon: float | None = None,
    ) -> nn.Sequential:
        """Rebuild an `nn.Sequential` of linear layers and activations from its numbered children.

        `activation` is a name, or builds one from the view at the activation's own place (a PReLU has a weight there).
        `layer` builds one layer from its view, where that is no plain `linear`. With `layer_norm_epsilon`, a vector
        weight straight after a layer is a LayerNorm, which runs ahead of the activation.
        """
        build_layer = layer or Weights.linear
        layers = nn.Sequential()
        remaining = self.indices
        while remaining:
            index = remaining.pop(0)
            layers.append(build_layer(self.under(index)))
            if layer_norm_epsilon is not None and self.under(index + 1)._is_layer_norm():
                index = remaining.pop(0)
                layers.append(self.under(index).layer_norm(layer_norm_epsilon))
            if not remaining and not activate_last:
                break
            place = self.under(index + 1)
            layers.append(named_activation(activation) if isinstance(activation, str) else activation(place))
            if place and not place.unused:  # The weights there were the activation's own.
                remaining.pop(0)
        return layers

    def cells(self) -> list[Cell]:
        """Rebuild the layers of a `torch.nn.LSTM` or `GRU`."""
        cells: list[Cell] = []
        while f"weight_ih_l{len(cells)}" in self:
            layer = len(cells)
            from_input = Linear(self.take(f"weight_ih_l{layer}", 2), self.optional(f"bias_ih_l{layer}"))
            from_hidden = Linear(self.take(f"weight_hh_l{layer}", 2), self.optional(f"bias_hh_l{layer}"))
            cells.append(Cell(from_input, from_hidden))
        return cells

    def refuse_unused(self, framework: str, advice: str, *, ignore: Sequence[str] | Callable[[str], bool] = ()) -> None:
        """Refuse weights that found no place, since the network is then not the one that we rebuilt.

        `ignore` picks those that the actor does not need, such as a critic's: prefixes of full names, or a test of one.
        """
        if callable(ignore):
            left = [name for name in self.unused if not ignore(name)]
        else:
            left = [name for name in self.unused if not name.startswith(tuple(ignore))]
        if left:
            raise UnsupportedError(
                f"{self.label} holds weights that {framework}'s stock network has no place for: {listing(left, 4)}. "
                f"Leaving them out could change its actions. {advice}",
                code="unknown-weights",
            )

    def _is_layer_norm(self) -> bool:
        weight = self.arrays.get(f"{self.prefix}weight")
        return isinstance(weight, np.ndarray) and weight.ndim == 1 and (weight.size > 1 or "bias" in self)
