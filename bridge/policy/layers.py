"""The steps that stock policies are made of. They hold given numbers and initialize nothing."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional

from bridge.errors import InputError, UnsupportedError

Values = ArrayLike | Tensor

MAX_TENSOR = 1 << 26
_ACTIVATIONS = (
    "CELU ELU GELU Hardsigmoid Hardswish Hardtanh Identity LeakyReLU LogSigmoid Mish ReLU ReLU6 SELU SiLU Sigmoid "
    "Softplus Softsign Tanh Tanhshrink"
)


def tensor(values: Values) -> Tensor:
    """A float32 copy."""
    return torch.from_numpy(
        np.array(values.detach().float().cpu().numpy() if isinstance(values, Tensor) else values, np.float32)
    )


def limit_tensor(values: int, what: str) -> None:
    """For a size that a file can ask for without holding as many numbers."""
    if values > MAX_TENSOR:
        message = f"{what} needs {values:,} values in one tensor; the limit is {MAX_TENSOR:,}. Train a smaller one."
        raise InputError(message, code="too-large")


def activation(name: str) -> nn.Module:
    """The activation with this `torch.nn` name, in any case, with torch's default arguments."""
    wanted = name.rpartition(".")[2].lower().replace("_", "")
    wanted = {"swish": "silu", "linear": "identity", "none": "identity"}.get(wanted, wanted)
    for known in _ACTIVATIONS.split():
        if known.lower() == wanted:
            module: nn.Module = getattr(nn, known)()
            return module
    raise UnsupportedError(f"The activation {name} is not one that we can rebuild. These are: {_ACTIVATIONS}.")


class Constants(nn.Module):
    """A module whose keyword arguments become float32 buffers."""

    def __init__(self, **buffers: Values | None) -> None:
        super().__init__()
        for name, values in buffers.items():
            ready = values is None or (isinstance(values, Tensor) and values.dtype == torch.float32)
            self.register_buffer(name, values if ready else tensor(values))  # type: ignore[arg-type]


class Linear(Constants):
    """`weight` is [out, in]."""

    weight: Tensor
    bias: Tensor | None

    def __init__(self, weight: Values, bias: Values | None = None) -> None:
        super().__init__(weight=weight, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)


class Conv(Constants):
    """`weight` is [out, in, height, width]; `padding` is (left, right, top, bottom)."""

    weight: Tensor
    bias: Tensor | None

    def __init__(
        self, weight: Values, bias: Values | None, stride: int | Sequence[int], padding: Sequence[int] = (0, 0, 0, 0)
    ) -> None:
        super().__init__(weight=weight, bias=bias)
        self.stride, self.padding = stride, tuple(padding)

    def forward(self, x: Tensor) -> Tensor:
        padded = functional.pad(x, self.padding) if any(self.padding) else x
        if not torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
            places = padded.shape[-2] * padded.shape[-1] // max(1, int(np.prod(np.resize(self.stride, 2))))
            limit_tensor(len(self.weight) * places, "A convolution")
        return functional.conv2d(padded, self.weight, self.bias, self.stride)


class LayerNorm(Constants):
    weight: Tensor
    bias: Tensor | None

    def __init__(self, weight: Values, bias: Values | None, epsilon: float) -> None:
        super().__init__(weight=weight, bias=bias)
        self.epsilon = epsilon

    def forward(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, self.weight.shape, self.weight, self.bias, self.epsilon)


class PReLU(Constants):
    slope: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x) - self.slope * torch.relu(-x)


class Affine(Constants):
    """`x * scale + offset`."""

    scale: Tensor
    offset: Tensor

    def __init__(self, scale: Values, offset: Values = 0.0) -> None:
        super().__init__(scale=scale, offset=offset)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale + self.offset


class Clip(Constants):
    """Bounds may be vectors, and infinite."""

    low: Tensor
    high: Tensor

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        super().__init__(low=np.clip(low, -3e38, 3e38), high=np.clip(high, -3e38, 3e38))

    def forward(self, x: Tensor) -> Tensor:
        return torch.minimum(torch.maximum(x, self.low), self.high)


class Normalize(Constants):
    """`(x - mean) / std`, clipped to +-`clip`. The caller puts its framework's epsilon into `std`."""

    mean: Tensor
    residue: Tensor | None
    scale: Tensor

    def __init__(self, mean: ArrayLike, std: ArrayLike, clip: float | None = None) -> None:
        mean, std = np.asarray(mean, np.float64), np.asarray(std, np.float64)
        with np.errstate(all="ignore"):
            scale, residue = (1 / std).astype(np.float32), mean - mean.astype(np.float32)
        if not (np.isfinite(residue).all() and np.isfinite(scale).all()):
            raise InputError(
                "The observation statistics hold NaN, infinity or a zero deviation. Use an earlier checkpoint.",
                code="nan-weights",
            )
        # Statistics are float64. Where an input hardly varies, what float32 rounds off its mean is a visible error.
        super().__init__(mean=mean, scale=scale, residue=residue if np.abs(residue * scale).max() > 1e-6 else None)
        self.clip = clip

    def forward(self, x: Tensor) -> Tensor:
        x = x - self.mean
        x = (x if self.residue is None else x - self.residue) * self.scale
        return x if self.clip is None else x.clamp(-self.clip, self.clip)


class OneHot(Constants):
    """[batch, len(categories)] indices from 0 to [batch, sum(categories)]."""

    spread: Tensor
    values: Tensor

    def __init__(self, categories: Sequence[int]) -> None:
        limit_tensor(len(categories) * sum(categories), f"An observation of {len(categories):,} choices")
        spread = np.repeat(np.eye(len(categories), dtype=np.float32), categories, axis=0)
        super().__init__(spread=spread, values=np.concatenate([np.arange(size) for size in categories]))

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(1 - torch.abs(functional.linear(x, self.spread) - self.values))


class Permute(nn.Module):
    """Reorders the axes after the batch: (2, 0, 1) turns HWC into CHW."""

    def __init__(self, *axes: int) -> None:
        super().__init__()
        self.axes = (0, *(axis + 1 for axis in axes))

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(self.axes)


class Branches(nn.ModuleList):
    """Runs each module on the same input, and joins the results along axis 1."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([module(x) for module in self], 1)


def rescale(low: ArrayLike, high: ArrayLike) -> Affine:
    """Maps -1..1 onto low..high."""
    low, high = np.asarray(low, np.float64), np.asarray(high, np.float64)
    return Affine((high - low) / 2, (high + low) / 2)
