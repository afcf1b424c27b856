"""Sample Factory's stock encoders, one for each key of the observation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import nn

from bridge.errors import UnsupportedError
from bridge.policy.layers import Linear, Residual, activation
from bridge.policy.weights import Weights

_STRIDES = {"convnet_simple": (4, 2, 2), "convnet_impala": (4, 2), "convnet_atari": (4, 2, 1)}
_SAME_PADDING = (1, 1, 1, 1)


class _Window(NamedTuple):
    """The square window of a convolution or a pooling layer."""

    size: int
    stride: int
    padding: int


_MAX_POOL = _Window(size=3, stride=2, padding=1)


@dataclass(frozen=True)
class Encoder:
    """An encoder, and what its weights show of the observation.

    `mlp` is the linear layers that it ends in. For an image, `windows` holds that of each layer that shrinks it, from
    `in_channels` to `out_channels`.
    """

    module: nn.Module
    mlp: nn.Sequential
    windows: tuple[_Window, ...] = ()
    in_channels: int = 0
    out_channels: int = 0

    def conv_output_size(self, height: int, width: int) -> int:
        """Count the values that the convolutions give for an image of this size."""
        for size, stride, padding in self.windows:
            height = max(0, (height + 2 * padding - size) // stride + 1)
            width = max(0, (width + 2 * padding - size) // stride + 1)
        return self.out_channels * height * width


def in_features(mlp: nn.Sequential) -> int | None:
    """The width that an MLP reads, if it has layers."""
    layers = _linear_layers(mlp)
    return layers[0].weight.shape[1] if layers else None


def out_features(mlp: nn.Sequential) -> int | None:
    """The width that an MLP gives, if it has layers."""
    layers = _linear_layers(mlp)
    return layers[-1].weight.shape[0] if layers else None


def build_encoder(weights: Weights, config: Mapping[str, Any]) -> Encoder:
    """Rebuild the encoder of one key."""
    if weights.under("enc.conv_head"):
        return _convnet(weights.under("enc"), config)
    if weights.under("conv_head"):
        return _resnet(weights, config)
    mlp = weights.under("mlp_head").mlp(config["nonlinearity"], activate_last=True)
    return Encoder(mlp, mlp)


def _linear_layers(mlp: nn.Sequential) -> list[Linear]:
    return [layer for layer in mlp if isinstance(layer, Linear)]


def _convnet(weights: Weights, config: Mapping[str, Any]) -> Encoder:
    name, head = config.get("encoder_conv_architecture"), weights.under("conv_head")
    strides = _STRIDES.get(str(name), ())
    if len(strides) != len(head.indices):
        raise UnsupportedError(
            f"{weights.label} has {len(head.indices)} convolutions, and its config says {name}, so their strides are "
            f"unknown. We know {', '.join(_STRIDES)} and resnet_impala. Check that the config is of this run."
        )
    layers = nn.Sequential()
    shapes, windows = [], []
    for index, stride in zip(head.indices, strides, strict=True):
        conv = head.under(index).conv(stride)
        layers.extend([conv, activation(config["nonlinearity"])])
        shapes.append(conv.weight.shape)
        windows.append(_Window(conv.weight.shape[2], stride, padding=0))
    mlp = weights.under("mlp_layers").mlp(config["nonlinearity"], activate_last=True)
    layers.extend([nn.Flatten(), mlp])
    return Encoder(layers, mlp, tuple(windows), in_channels=shapes[0][1], out_channels=shapes[-1][0])


def _resnet(weights: Weights, config: Mapping[str, Any]) -> Encoder:
    head, name = weights.under("conv_head"), config["nonlinearity"]
    layers = nn.Sequential()
    shapes, windows = [], []
    for index in head.indices:
        if block := head.under(f"{index}.res_block_core"):
            first, second = block.under(1).conv(1, _SAME_PADDING), block.under(3).conv(1, _SAME_PADDING)
            layers.append(Residual(activation(name), first, activation(name), second))
        else:
            conv = head.under(index).conv(1, _SAME_PADDING)
            layers.extend([conv, nn.MaxPool2d(_MAX_POOL.size, _MAX_POOL.stride, _MAX_POOL.padding)])
            shapes.append(conv.weight.shape)
            windows.append(_MAX_POOL)
    mlp = weights.under("mlp_layers").mlp(name, activate_last=True)
    layers.extend([activation(name), nn.Flatten(), mlp])
    return Encoder(layers, mlp, tuple(windows), in_channels=shapes[0][1], out_channels=shapes[-1][0])
