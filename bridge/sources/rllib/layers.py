"""The pieces that both stacks' networks are made of: activations, convolutions and Q-value heads."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bridge.errors import InputError, MissingKeyError, UnsupportedError
from bridge.policy.layers import Conv, Linear, PReLU, activation
from bridge.policy.weights import Weights
from bridge.sources.rllib.saved import Saved, class_name

_DEFAULT_ACTIVATIONS = {"fcnet": "tanh", "conv": "relu", "head_fcnet": "relu", "post_fcnet": "relu"}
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


def activation_of(saved: Saved, kind: str, after: Weights) -> nn.Module:
    """The model config's `<kind>_activation`. Any weights of its own are numbered next `after` those of its layer."""
    value = saved.model.get(f"{kind}_activation", _DEFAULT_ACTIVATIONS[kind])
    name = class_name(value)
    if not (value is None or isinstance(value, str) or name.startswith("torch.nn.modules.")):
        raise MissingKeyError(
            f"{saved.label} has code ({name}) as its {kind}_activation, and code is not run from a checkpoint.",
            {f"source.network_config.{kind}_activation": "relu  # or the name of another torch.nn class"},
        )
    if name.rpartition(".")[2] == "PReLU":
        parent, _, index = after.prefix[:-1].rpartition(".")
        own = Weights(after.arrays, after.label, f"{parent}.{int(index) + 1}.", after.taken)
        return PReLU(slope=own.take("weight", 1))
    return nn.LeakyReLU(0.2) if saved.tensorflow and name.lower() == "leaky_relu" else activation(name)


class Crop(nn.Module):
    def __init__(self, rows: slice, columns: slice) -> None:
        super().__init__()
        self.rows, self.columns = rows, columns

    def forward(self, x: Tensor) -> Tensor:
        return x[:, :, self.rows, self.columns]


def convolutions(saved: Saved, layers: Sequence[Weights], shape: Sequence[int]) -> nn.Sequential:
    """Activated convolutions over a CHW image. `shape` is its HWC shape."""
    result, size = nn.Sequential(), list(shape[:2])
    for layer, (stride, same) in zip(layers, _filters(saved, shape, len(layers)), strict=True):
        weight = layer.take("weight", 4)
        edges = []
        for axis, kernel in enumerate(weight.shape[2:]):
            total = (math.ceil(size[axis] / stride[axis]) - 1) * stride[axis] + kernel - size[axis] if same else 0
            total = max(total, 0) if saved.tensorflow else total
            edges.append((total // 2, total - total // 2))
            size[axis] = (size[axis] + total - kernel) // stride[axis] + 1
        if min(*edges[0], *edges[1]) < 0:  # Where a stride is longer than its kernel, torch's padding crops.
            result.append(Crop(*(slice(max(-before, 0), after if after < 0 else None) for before, after in edges)))
        padding = [max(edge, 0) for edge in (*edges[1], *edges[0])]
        result.extend([Conv(weight, layer.optional("bias"), stride, padding), activation_of(saved, "conv", layer)])
    return result


def filter_count(saved: Saved, shape: Sequence[int]) -> int:
    return len(_stated_filters(saved, shape))


def _stated_filters(saved: Saved, shape: Sequence[int]) -> Sequence[Any]:
    table = _DEFAULT_STRIDES.get(tuple(shape[:2])) or _DEFAULT_STRIDES.get(tuple(shape[1:]), ())
    return saved.model.get("conv_filters") or [(0, 0, stride) for stride in table]


def _filters(saved: Saved, shape: Sequence[int], count: int) -> list[tuple[tuple[int, int], bool]]:
    """Each convolution's strides, and whether it has SAME padding."""
    filters = _stated_filters(saved, shape)
    if len(filters) != count or len(shape) != 3:
        raise MissingKeyError(
            f"{saved.label} has {count} convolutions over {list(shape)}, whose strides its config does not give.",
            {"source.network_config.conv_filters": "[[16, [8, 8], 4], [32, [4, 4], 2]]  # depth, kernel, stride"},
        )
    result = []
    for index, (_, _, stride, *padding) in enumerate(filters):
        down, across = (int(step) for step in np.broadcast_to(stride, 2))
        same = index < count - 1 if saved.stack == "old" else padding in ([], ["same"])
        result.append(((down, across), same))
    return result


class ExpectedValue(nn.Module):
    """Distributional DQN's Q-values, from the advantages, `centered` over the actions or not, plus any `value`."""

    def __init__(self, saved: Saved, advantages: nn.Module, value: nn.Module | None, *, centered: bool) -> None:
        super().__init__()
        self.advantages, self.value, self.centered = advantages, value, centered
        self.atoms = int(saved.config["num_atoms"])
        if not 1 < self.atoms <= 1 << 16:
            raise InputError(f"{saved.label} has an impossible num_atoms. Save it again.", code="damaged-file")
        support = np.linspace(saved.config.get("v_min", -10.0), saved.config.get("v_max", 10.0), self.atoms)
        self.expectation = Linear(support[None])

    def forward(self, x: Tensor) -> Tensor:
        logits = list(self.advantages(x).split(self.atoms, 1))
        if self.centered:
            shift = sum(logits[1:], logits[0]) / -len(logits)
            shift = shift if self.value is None else shift + self.value(x)
            logits = [one + shift for one in logits]
        return torch.cat([self.expectation(one.softmax(1)) for one in logits], 1)


def noisy_layers(saved: Saved) -> None:
    saved.tell("the noisy layers use their mean weights, without noise")


def refuse_leftovers(saved: Saved, unneeded: Sequence[str]) -> None:
    """A weight that found no place means that the network is not the one that we built."""
    left = [name for name in saved.weights.unused if not any(mark in f".{name}" for mark in unneeded)]
    if left:
        raise UnsupportedError(
            f"{saved.label} holds weights that RLlib's stock network has no place for: {', '.join(left[:4])}. It is a "
            "custom model, or an algorithm that we do not rebuild. Wrap it in a torch module and convert that.",
            code="unknown-weights",
        )
