"""From observations to features: SB3's preprocessing, and its features extractors."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from bridge.checkpoints.spaces import Box, CompositeSpace, DiscreteSpace, Leaf, leaves
from bridge.policy import Input
from bridge.policy.inputs import Layout, input_of
from bridge.policy.layers import Affine, OneHot
from bridge.policy.weights import Weights
from bridge.sources.sb3.saved import Saved, class_name

STOCK_EXTRACTORS = "stable_baselines3.common."


class Extracted(nn.Module):
    """`network` on what the user's extractor makes of all the inputs. `names` is None unless the space is a Dict."""

    def __init__(self, extractor: nn.Module, names: Sequence[str] | None, network: nn.Module) -> None:
        super().__init__()
        self.extractor, self.names, self.network = extractor, names, network

    def forward(self, inputs: Sequence[Tensor], state: Tensor | None, previous: Tensor | None) -> object:
        given = inputs[0] if self.names is None else dict(zip(self.names, inputs, strict=True))
        return self.network([self.extractor(given)], state, previous)


def custom_extractor(saved: Saved) -> str | None:
    """The name of the extractor's class, unless it is one of SB3's."""
    kind = saved.options.get("features_extractor_class")
    return None if kind is None or class_name(kind).startswith(STOCK_EXTRACTORS) else class_name(kind)


def is_image(space: Leaf) -> bool:
    """Whether SB3 transposes and scales it."""
    if not (isinstance(space, Box) and len(space.shape) == 3 and space.dtype == np.uint8):
        return False
    return bool((space.low == 0).all() and (space.high == 255).all())


def inputs_of(saved: Saved, extractor: Weights) -> tuple[Input, ...]:
    inputs = []
    for key, space in leaves(saved.observation_space).items():
        layout: Layout | None = None
        if not custom_extractor(saved) and _share(saved, extractor, key):
            layout = "chw"
        elif isinstance(space, Box) and is_image(space):
            layout = "chw" if space.shape[0] == min(space.shape) else "hwc"
        inputs.append(input_of(key, space, layout))
    return tuple(inputs)


def preprocessing(saved: Saved) -> list[nn.Module]:
    def step(space: Leaf) -> nn.Module:
        if isinstance(space, DiscreteSpace):
            return OneHot(space.sizes)
        return Affine(1 / 255) if is_image(space) and saved.options.get("normalize_images", True) else nn.Identity()

    return [step(space) for space in leaves(saved.observation_space).values()]


def stock_encoders(saved: Saved, extractor: Weights) -> list[nn.Module]:
    """NatureCNN for each input that has weights; the others are only flattened."""
    shares = [_share(saved, extractor, key) for key in leaves(saved.observation_space)]
    return [_nature_cnn(weights) if weights else nn.Identity() for weights in shares]


def _share(saved: Saved, extractor: Weights, key: str) -> Weights | None:
    """The weights of the input's NatureCNN, if it has one."""
    own = extractor.under(f"extractors.{key}") if isinstance(saved.observation_space, CompositeSpace) else extractor
    return own if own.under("cnn") else None


def _nature_cnn(weights: Weights) -> nn.Module:
    convolutions = [weights.under(f"cnn.{2 * index}").conv(stride) for index, stride in enumerate((4, 2, 1))]
    layers = [layer for convolution in convolutions for layer in (convolution, nn.ReLU())]
    return nn.Sequential(*layers, nn.Flatten(), weights.under("linear.0").linear(), nn.ReLU())
