"""From observations to features: SB3's preprocessing, and its features extractors."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from bridge.checkpoints.records import class_name
from bridge.checkpoints.spaces import Box, CompositeSpace, DiscreteSpace, Leaf, leaves
from bridge.policy import Input
from bridge.policy.inputs import Layout, input_of
from bridge.policy.steps import Affine, OneHot, Step
from bridge.policy.weights import Weights
from bridge.sources.sb3.saved import SavedModel

_NATURE_CNN_STRIDES = {"cnn.0": 4, "cnn.2": 2, "cnn.4": 1}


class WithExtractor(nn.Module):
    """`network` on the features that the user's extractor makes. `keys` is None unless the space is a Dict."""

    def __init__(self, extractor: nn.Module, keys: Sequence[str] | None, network: nn.Module) -> None:
        super().__init__()
        self.extractor = extractor
        self.keys = keys
        self.network = network

    def forward(self, inputs: Sequence[Tensor], state: Tensor | None, previous: Tensor | None) -> object:
        observation = inputs[0] if self.keys is None else dict(zip(self.keys, inputs, strict=True))
        return self.network([self.extractor(observation)], state, previous)


def custom_extractor_class(saved: SavedModel) -> str | None:
    """The dotted name of the features extractor's class, unless it is one of SB3's."""
    extractor_class = saved.policy_kwargs.get("features_extractor_class")
    if extractor_class is None or class_name(extractor_class).startswith("stable_baselines3.common."):
        return None
    return class_name(extractor_class)


def is_image(space: Leaf) -> bool:
    """Whether SB3 takes `space` for an image, which it transposes and scales."""
    if not (isinstance(space, Box) and len(space.shape) == 3 and space.dtype == np.uint8):
        return False
    return bool((space.low == 0).all() and (space.high == 255).all())


def policy_inputs(saved: SavedModel, extractor: Weights) -> tuple[Input, ...]:
    """One input for each part of the observation space."""
    inputs = []
    for key, space in leaves(saved.observation_space).items():
        layout: Layout | None = None
        if not custom_extractor_class(saved) and _cnn_weights(saved, extractor, key):
            layout = "chw"
        elif isinstance(space, Box) and is_image(space):
            layout = "chw" if space.shape[0] == min(space.shape) else "hwc"
        one = input_of(key, space, layout)
        if one.layout and not custom_extractor_class(saved) and not _cnn_weights(saved, extractor, key):
            one = dataclasses.replace(one, layout_guessed=one.layout_guessed or layout is not None)  # It is flattened.
        inputs.append(one)
    return tuple(inputs)


def preprocessing_steps(saved: SavedModel) -> list[list[Step]]:
    """What SB3's `preprocess_obs` does to each input."""
    steps: list[list[Step]] = []
    for space in leaves(saved.observation_space).values():
        if isinstance(space, DiscreteSpace):
            steps.append([OneHot(space.sizes)])
        elif is_image(space) and saved.policy_kwargs.get("normalize_images", True):
            steps.append([Affine(1 / 255)])
        else:
            steps.append([])
    return steps


def stock_encoders(saved: SavedModel, extractor: Weights) -> list[nn.Module]:
    """NatureCNN for each input that has weights; the others are only flattened."""
    encoders = []
    for key in leaves(saved.observation_space):
        weights = _cnn_weights(saved, extractor, key)
        encoders.append(_nature_cnn(weights) if weights else nn.Identity())
    return encoders


def _cnn_weights(saved: SavedModel, extractor: Weights, key: str) -> Weights | None:
    """The weights of an input's NatureCNN, if it has one."""
    if isinstance(saved.observation_space, CompositeSpace):
        extractor = extractor.under(f"extractors.{key}")
    return extractor if extractor.under("cnn") else None


def _nature_cnn(weights: Weights) -> nn.Module:
    layers: list[nn.Module] = []
    for name, stride in _NATURE_CNN_STRIDES.items():
        layers += [weights.under(name).conv(stride), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), weights.under("linear.0").linear(), nn.ReLU())
