"""The layers that Unity's trainer puts each sensor through, and what their weights show of its shape."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from torch import nn

from bridge.checkpoints.torch_files import peek_index
from bridge.errors import InputError, UnsupportedError
from bridge.messages import BLANK
from bridge.policy.layers import Residual
from bridge.policy.steps import Normalize, Step
from bridge.policy.weights import Weights
from bridge.sources.mlagents.attention import EntityEmbedding

CUSTOM_ADVICE = (
    "It is from a changed trainer or a plugin. Convert its .onnx file, or build its network in a source.factory."
)
# The strides of `simple`, `nature_cnn` and `match3`, by their kernels.
_STRIDES = {(8, 4): (4, 2), (8, 4, 3): (4, 2, 1), (3, 3): (1, 1)}
_MAX_SENSORS = 1000


@dataclass
class Processor:
    """What the trainer does with one sensor.

    `shape` has None for each size that is not known yet. `width` is how many features it adds to the body's input.
    An image goes through `windows`, each a kernel and a stride, and must come out with `area` pixels.
    """

    kind: Literal["vector", "image", "buffer"]
    shape: tuple[int | None, ...]
    encoder: nn.Module = field(default_factory=nn.Identity)
    steps: Sequence[Step] = ()
    width: int = 0
    windows: Sequence[tuple[int, int]] = ()
    area: int = 0
    goal: bool = False

    @property
    def known_shape(self) -> tuple[int, ...]:
        """The sizes that are known, which in the end are all."""
        return tuple(size for size in self.shape if size is not None)

    def fits(self, shape: Sequence[int]) -> bool:
        """Whether the weights allow a sensor of this shape."""
        if any(own not in (None, size) for own, size in zip(self.shape, shape, strict=True)):
            return False
        if self.kind != "image":
            return True
        if not self.windows:  # `fully_connected` takes every channel's pixels as they are.
            return math.prod(shape) == self.area
        height, width = shape[1:]
        for kernel, stride in self.windows:
            height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
        return height > 0 and height * width == self.area

    def as_yaml(self) -> str:
        """Its shape for a profile, with blanks."""
        return f"[{', '.join(BLANK if size is None else str(size) for size in self.shape)}]"


def observation_encoder(body: Weights) -> Weights:
    """The weights that encode the sensors. Early releases keep them in the body itself."""
    return body.under("observation_encoder") or body


def read_processors(body: Weights, file: Path) -> list[Processor]:
    """One for each sensor. A vector without a normalizer has no weights, so only the file's metadata names it."""
    encoder = observation_encoder(body)
    places = encoder.under("processors")
    named = re.findall(rb"network_body\.(?:observation_encoder\.)?processors\.(\d{1,6})", peek_index(file))
    indices = places.indices + [int(index) for index in named]
    count = max(indices, default=0) + 1
    if count > _MAX_SENSORS:
        raise InputError(f"{file} names {count:,} sensors; the limit is {_MAX_SENSORS:,}.", code="too-large")
    own_layer = encoder.under("x_self_encoder.seq_layers.0")
    own_width = own_layer.output_size if own_layer else 0
    return [_processor(places.under(index), own_width) for index in range(count)]


def read_joined_processors(body: Weights) -> list[Processor]:
    """The images, and last the one vector, which is the order of Unity's default sensor names."""
    places = body.under("visual_processors").children
    if vector := body.under("vector_processors.0"):
        places.append(vector)
    return [_processor(place, 0) for place in places]


def _processor(weights: Weights, own_width: int) -> Processor:
    if embedding := weights.under("self_ent_encoder.seq_layers.0"):
        layer = embedding.linear()
        return Processor("buffer", (None, layer.weight.shape[1] - own_width), EntityEmbedding(layer, own_width))
    if weights.under("sequential"):
        return _resnet(weights)
    if weights.under("dense.0"):
        return _plain_image_encoder(weights)
    normalizer = weights.under("normalizer")
    if not normalizer:
        return Processor("vector", (None,))
    mean = normalizer.array("running_mean", 1)
    # `running_variance` is a sum over all steps.
    total = normalizer.array("running_variance", 1).astype(np.float64).reshape(mean.shape)
    with np.errstate(all="ignore"):
        std = np.sqrt(total / normalizer.array("normalization_steps").item())
    normalize = Normalize(mean, std, 5, origin="the checkpoint")
    return Processor("vector", (len(mean),), steps=[normalize], width=len(mean))


def _plain_image_encoder(weights: Weights) -> Processor:
    """`simple`, `nature_cnn`, `match3` or, with no convolution, `fully_connected`."""
    places = weights.under("conv_layers").children
    shapes = [place.array("weight", 4).shape for place in places]
    kernels = tuple(shape[-1] for shape in shapes)
    if kernels and kernels not in _STRIDES:
        raise UnsupportedError(
            f"{weights.label} has convolutions with kernels {list(kernels)}, which no vis_encode_type has, so their "
            f"strides are not known. {CUSTOM_ADVICE}"
        )
    strides = _STRIDES.get(kernels, ())
    layers = nn.Sequential()
    for place, stride in zip(places, strides, strict=True):
        layers.extend([place.conv(stride), nn.LeakyReLU()])
    dense = weights.under("dense.0").linear()
    layers.extend([nn.Flatten(), dense, nn.LeakyReLU()])
    width, features = dense.weight.shape
    if not places:
        return Processor("image", (None, None, None), layers, width=width, area=features)
    windows = list(zip(kernels, strides, strict=True))
    area = features // shapes[-1][0]
    return Processor("image", (shapes[0][1], None, None), layers, width=width, windows=windows, area=area)


def _resnet(weights: Weights) -> Processor:
    """Three stages, each of a convolution, a pool and two residual blocks."""
    padding = (1, 1, 1, 1)
    layers = nn.Sequential()
    convs = []
    for start in (0, 4, 8):
        conv = weights.under(f"sequential.{start}").conv(1, padding)
        convs.append(conv)
        layers.extend([conv, nn.MaxPool2d(3, 2)])
        for block in (start + 2, start + 3):
            first = weights.under(f"sequential.{block}.layers.1").conv(1, padding)
            second = weights.under(f"sequential.{block}.layers.3").conv(1, padding)
            layers.append(Residual(nn.SiLU(), first, nn.SiLU(), second))
    dense = weights.under("dense").linear()
    layers.extend([nn.SiLU(), nn.Flatten(), dense, nn.ReLU()])
    width, features = dense.weight.shape
    channels = convs[0].weight.shape[1]
    area = features // len(convs[-1].weight)
    return Processor("image", (channels, None, None), layers, width=width, windows=[(3, 2)] * 3, area=area)
