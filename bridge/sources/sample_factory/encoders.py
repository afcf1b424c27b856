"""Sample Factory's stock encoders, one for each key of the observation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from bridge.errors import UnsupportedError
from bridge.policy.layers import activation
from bridge.policy.weights import Weights

_STRIDES = {"convnet_simple": (4, 2, 2), "convnet_impala": (4, 2), "convnet_atari": (4, 2, 1)}
_SAME = (1, 1, 1, 1)


@dataclass(frozen=True)
class Encoder:
    """`first` is the channels of an image or the size of a vector, and `flat` the width after any convolutions.

    `width` is that of the result. Each is None where no weight shows it. `windows` holds the size, stride and padding
    of each step that shrinks an image, which ends with `channels`.
    """

    module: nn.Module
    first: int | None = None
    flat: int | None = None
    width: int | None = None
    windows: tuple[tuple[int, int, int], ...] = ()
    channels: int = 0

    def flat_size(self, height: int, width: int) -> int:
        for size, stride, padding in self.windows:
            height, width = (max(0, (side + 2 * padding - size) // stride + 1) for side in (height, width))
        return self.channels * height * width


class _Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Any:
        return super().forward(x) + x  # type: ignore[no-untyped-call]


def mlp(weights: Weights, config: Mapping[str, Any]) -> tuple[nn.Sequential, int | None, int | None]:
    """The layers, and their widths in and out."""
    linears = [weights.under(index).linear() for index in weights.indices]
    layers = nn.Sequential(*(layer for one in linears for layer in (one, activation(config["nonlinearity"]))))
    return (layers, linears[0].weight.shape[1], linears[-1].weight.shape[0]) if linears else (layers, None, None)


def encoder(weights: Weights, config: Mapping[str, Any]) -> Encoder:
    if weights.under("enc.conv_head"):
        return _convnet(weights.under("enc"), config)
    if weights.under("conv_head"):
        return _resnet(weights, config)
    layers, first, width = mlp(weights.under("mlp_head"), config)
    return Encoder(layers, first, first, width)


def _convnet(weights: Weights, config: Mapping[str, Any]) -> Encoder:
    name, head = config.get("encoder_conv_architecture"), weights.under("conv_head")
    strides = _STRIDES.get(str(name), ())
    if len(strides) != len(head.indices):
        raise UnsupportedError(
            f"{weights.label} has {len(head.indices)} convolutions, and its config says {name}, so their strides are "
            f"unknown. We know {', '.join(_STRIDES)} and resnet_impala. Check that the config is of this run."
        )
    convolutions = [head.under(index).conv(stride) for index, stride in zip(head.indices, strides, strict=True)]
    layers = [layer for one in convolutions for layer in (one, activation(config["nonlinearity"]))]
    windows = tuple((one.weight.shape[2], stride, 0) for one, stride in zip(convolutions, strides, strict=True))
    tail, flat, width = mlp(weights.under("mlp_layers"), config)
    first, channels = convolutions[0].weight.shape[1], convolutions[-1].weight.shape[0]
    return Encoder(nn.Sequential(*layers, nn.Flatten(), tail), first, flat, width, windows, channels)


def _resnet(weights: Weights, config: Mapping[str, Any]) -> Encoder:
    head, name = weights.under("conv_head"), config["nonlinearity"]
    layers: list[nn.Module] = []
    stages = []
    for index in head.indices:
        if block := head.under(f"{index}.res_block_core"):
            first, second = (block.under(place).conv(1, _SAME) for place in (1, 3))
            layers.append(_Residual(activation(name), first, activation(name), second))
        else:
            stages.append(head.under(index).conv(1, _SAME))
            layers += [stages[-1], nn.MaxPool2d(3, 2, 1)]
    tail, flat, width = mlp(weights.under("mlp_layers"), config)
    module = nn.Sequential(*layers, activation(name), nn.Flatten(), tail)
    return Encoder(
        module, stages[0].weight.shape[1], flat, width, ((3, 2, 1),) * len(stages), stages[-1].weight.shape[0]
    )
