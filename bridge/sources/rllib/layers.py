"""The pieces that both stacks' networks are made of: activations, convolutions and Q-value heads."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bridge.errors import InputError, MissingKeyError
from bridge.messages import BLANK
from bridge.policy.constants import Constants
from bridge.policy.layers import Conv, Linear, PReLU, activation
from bridge.policy.weights import Weights
from bridge.sources.rllib.saved import RllibPolicy, dotted_name

CONV_FILTERS_FORM = "depth, kernel and stride of each, as in [[16, [8, 8], 4], [32, [4, 4], 2]]"
NOISY_LAYERS = "the noisy layers use their mean weights, without noise"
_DEFAULT_ACTIVATIONS = {"fcnet": "tanh", "conv": "relu", "head_fcnet": "relu", "post_fcnet": "relu"}
_TENSORFLOW_LEAKY_SLOPE = 0.2
# The strides of RLlib's built-in filters, by image size. Their depths have changed over time; these have not.
_DEFAULT_STRIDES: dict[tuple[int, ...], tuple[Any, ...]] = {
    (480, 640): ((14, 18), 4, 1),
    (240, 320): ((7, 9), 4, 1),
    (96, 96): (4, 2, 2),
    (84, 84): (4, 2, 1),
    (64, 64): (2, 2, 2, 2),
    (42, 42): (2, 2, 1),
    (10, 10): (2, 2),
}


class _ConvSettings(NamedTuple):
    strides: tuple[int, int]
    same_padding: bool


class Crop(nn.Module):
    """Cuts rows and columns off a CHW image, where `padding`, which is (left, right, top, bottom), is negative."""

    def __init__(self, padding: Sequence[int]) -> None:
        super().__init__()
        left, right, top, bottom = (max(-edge, 0) for edge in padding)
        self.rows = slice(top, -bottom or None)
        self.columns = slice(left, -right or None)

    def forward(self, x: Tensor) -> Tensor:
        return x[:, :, self.rows, self.columns]


class TrainedSwish(Constants):
    """Until Ray 2.4, "swish" on torch was RLlib's own, with a trained factor."""

    beta: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(self.beta * x)


class ExpectedQValues(nn.Module):
    """Distributional DQN's Q-values: for each action, the mean of its distribution over the atoms.

    `advantages` gives [batch, actions * atoms] logits. If `centered`, their mean over the actions is taken off, and
    any `value`, [batch, atoms], is added.
    """

    def __init__(self, saved: RllibPolicy, advantages: nn.Module, value: nn.Module | None, *, centered: bool) -> None:
        super().__init__()
        self.advantages, self.value, self.centered = advantages, value, centered
        self.atoms = int(saved.config["num_atoms"])
        if not 1 < self.atoms <= 1 << 16:
            raise InputError(f"{saved.label} has an impossible num_atoms. Save it again.", code="damaged-file")
        support = np.linspace(saved.config.get("v_min", -10.0), saved.config.get("v_max", 10.0), self.atoms)
        self.expectation = Linear(support[None])

    def forward(self, x: Tensor) -> Tensor:
        per_action = list(self.advantages(x).split(self.atoms, 1))
        if self.centered:
            shift = sum(per_action[1:], per_action[0]) / -len(per_action)
            if self.value is not None:
                shift = shift + self.value(x)
            per_action = [logits + shift for logits in per_action]
        return torch.cat([self.expectation(logits.softmax(1)) for logits in per_action], 1)


def activation_of(saved: RllibPolicy, kind: str, place: Weights) -> nn.Module:
    """The model config's `<kind>_activation`. `place` is where its own weights are, if it has any."""
    value = saved.model_config.get(f"{kind}_activation", _DEFAULT_ACTIVATIONS[kind])
    name = dotted_name(value)
    if not (value is None or isinstance(value, str) or name.startswith("torch.nn.modules.")):
        raise MissingKeyError(
            f"{saved.label} has code ({name}) as its {kind}_activation, and code is not run from a checkpoint.",
            {f"source.network_config.{kind}_activation": f"{BLANK}  # the name of a torch.nn class, such as relu"},
        )
    if name.rpartition(".")[2] == "PReLU":
        return PReLU(slope=place.take("weight", 1))
    if "_beta" in place:
        return TrainedSwish(beta=place.take("_beta").reshape(1))
    if saved.tensorflow and name.lower() == "leaky_relu":
        return nn.LeakyReLU(_TENSORFLOW_LEAKY_SLOPE)
    return activation(name)


def next_in_sequence(layer: Weights) -> Weights:
    """The weights of what follows `layer` in its Sequential."""
    parent, _, index = layer.prefix.removesuffix(".").rpartition(".")
    return Weights(layer.arrays, layer.label, f"{parent}.{int(index) + 1}.", layer.taken)


def convolutions(saved: RllibPolicy, layers: Sequence[Weights], shape: Sequence[int]) -> nn.Sequential:
    """Activated convolutions over a CHW image. `shape` is its HWC shape."""
    result = nn.Sequential()
    all_settings = _conv_settings(saved, shape, len(layers))
    height, width = shape[:2]
    for layer, settings in zip(layers, all_settings, strict=True):
        weight = layer.take("weight", 4)
        kernel_height, kernel_width = weight.shape[2:]
        down, across = settings.strides
        top = bottom = left = right = 0
        if settings.same_padding:
            top, bottom = _same_padding(height, kernel_height, down, tensorflow=saved.tensorflow)
            left, right = _same_padding(width, kernel_width, across, tensorflow=saved.tensorflow)
        height = (top + height + bottom - kernel_height) // down + 1
        width = (left + width + right - kernel_width) // across + 1

        padding = (left, right, top, bottom)
        if min(padding) < 0:
            result.append(Crop(padding))
        result.append(Conv(weight, layer.optional("bias"), settings.strides, [max(edge, 0) for edge in padding]))
        result.append(activation_of(saved, "conv", next_in_sequence(layer)))
    return result


def conv_filters(saved: RllibPolicy, shape: Sequence[int]) -> Sequence[Any]:
    """The config's `conv_filters` or, with only their strides, RLlib's built-in ones for an image of this shape."""
    strides = _DEFAULT_STRIDES.get(tuple(shape[:2])) or _DEFAULT_STRIDES.get(tuple(shape[1:]), ())
    return saved.model_config.get("conv_filters") or [(0, 0, stride) for stride in strides]


def refuse_unused(saved: RllibPolicy, unneeded: Sequence[str]) -> None:
    """Refuse weights that found no place, unless their name, with a dot ahead of it, holds one of `unneeded`."""
    saved.weights.refuse_unused(
        "RLlib",
        "It is a custom model, or an algorithm that we do not rebuild. Wrap it in a torch module and convert that.",
        ignore=lambda name: any(part in f".{name}" for part in unneeded),
    )


def _same_padding(size: int, kernel: int, stride: int, *, tensorflow: bool) -> tuple[int, int]:
    """The "same" padding before and after one axis. On torch it is negative where a stride is longer than a kernel."""
    total = (math.ceil(size / stride) - 1) * stride + kernel - size
    if tensorflow:
        total = max(total, 0)
    return total // 2, total - total // 2


def _conv_settings(saved: RllibPolicy, shape: Sequence[int], count: int) -> list[_ConvSettings]:
    filters = conv_filters(saved, shape)
    if len(filters) != count or len(shape) != 3:
        raise MissingKeyError(
            f"{saved.label} has {count} convolutions over {list(shape)}, whose strides its config does not give.",
            {"source.network_config.conv_filters": f"{BLANK}  # {CONV_FILTERS_FORM}"},
        )
    settings = []
    for index, (_depth, _kernel, stride, *padding) in enumerate(filters):
        down, across = np.broadcast_to(stride, 2)
        same_padding = padding in ([], ["same"])
        if saved.stack == "old":  # It pads all but its last convolution.
            same_padding = index < count - 1
        settings.append(_ConvSettings((int(down), int(across)), same_padding))
    return settings
