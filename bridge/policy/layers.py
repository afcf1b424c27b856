"""The layers that stock policies are made of. They hold given numbers and initialize nothing."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bridge.errors import UnsupportedError
from bridge.policy.constants import Constants, Values, limit_tensor

_ACTIVATIONS = (
    "CELU ELU GELU Hardsigmoid Hardswish Hardtanh Identity LeakyReLU LogSigmoid Mish ReLU ReLU6 SELU SiLU Sigmoid "
    "Softplus Softsign Tanh Tanhshrink"
)


def activation(name: str) -> nn.Module:
    """Build the activation with this `torch.nn` name, in any case, with torch's default arguments."""
    wanted = name.rpartition(".")[2].lower().replace("_", "")
    wanted = {"swish": "silu", "linear": "identity", "none": "identity"}.get(wanted, wanted)
    for known in _ACTIVATIONS.split():
        if known.lower() == wanted:
            module: nn.Module = getattr(nn, known)()
            return module
    raise UnsupportedError(f"The activation {name} is not one that we can rebuild. These are: {_ACTIVATIONS}.")


class Linear(Constants):
    """A linear layer. `weight` is [out, in]."""

    weight: Tensor
    bias: Tensor | None

    def __init__(self, weight: Values, bias: Values | None = None) -> None:
        super().__init__(weight=weight, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)


class Conv(Constants):
    """A 2-D convolution. `weight` is [out, in, height, width]; `padding` is (left, right, top, bottom)."""

    weight: Tensor
    bias: Tensor | None

    def __init__(
        self, weight: Values, bias: Values | None, stride: int | Sequence[int], padding: Sequence[int] = (0, 0, 0, 0)
    ) -> None:
        super().__init__(weight=weight, bias=bias)
        self.stride, self.padding = stride, tuple(padding)

    def forward(self, x: Tensor) -> Tensor:
        padded = functional.pad(x, self.padding) if any(self.padding) else x
        stride_area = max(1, int(np.prod(np.resize(self.stride, 2))))
        output_area = int(padded.shape[-2]) * int(padded.shape[-1]) // stride_area  # At most.
        limit_tensor(len(self.weight) * output_area, "A convolution")
        return functional.conv2d(padded, self.weight, self.bias, self.stride)


class LayerNorm(Constants):
    """A LayerNorm over the last axes, which have the shape of `weight`."""

    weight: Tensor
    bias: Tensor | None

    def __init__(self, weight: Values, bias: Values | None, epsilon: float) -> None:
        super().__init__(weight=weight, bias=bias)
        self.epsilon = epsilon

    def forward(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, self.weight.shape, self.weight, self.bias, self.epsilon)


class PReLU(Constants):
    """A leaky ReLU with a learned `slope`."""

    slope: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x) - self.slope * torch.relu(-x)


class Branches(nn.ModuleList):
    """Runs each module on the same input, and joins the results along axis 1."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([module(x) for module in self], 1)


class Halves(nn.Module):
    """Runs one module on the first half of axis 1 and another on the second, such as on means and on log-stds."""

    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x: Tensor) -> Tensor:
        half = x.shape[1] // 2
        return torch.cat([self.first(x[:, :half]), self.second(x[:, half:])], 1)


class Log(nn.Module):
    """Turns stds into log-stds, or probabilities into logits. The result is finite even for zero."""

    def forward(self, x: Tensor) -> Tensor:
        return x.clamp_min(1e-30).log()


class Residual(nn.Sequential):
    """Runs its modules in turn, and adds the input to the result."""

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = super().forward(x)  # type: ignore[no-untyped-call]
        return change + x
