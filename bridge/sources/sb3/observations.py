"""The inputs of a model, and what SB3 does to them ahead of the features extractor."""

import dataclasses

import numpy as np

from bridge.checkpoints.spaces import Box, DiscreteSpace, Leaf, leaves
from bridge.policy import Input
from bridge.policy.inputs import Layout, input_of
from bridge.policy.steps import Affine, OneHot, Step
from bridge.policy.weights import Weights
from bridge.sources.sb3.extractors import cnn_weights, custom_extractor_class
from bridge.sources.sb3.saved import SavedModel


def is_image(space: Leaf) -> bool:
    """Whether SB3 takes `space` for an image, which it transposes and scales."""
    if not (isinstance(space, Box) and len(space.shape) == 3 and space.dtype == np.uint8):
        return False
    return bool((space.low == 0).all() and (space.high == 255).all())


def policy_inputs(saved: SavedModel, extractor: Weights) -> tuple[Input, ...]:
    """One input for each part of the observation space."""
    is_stock = not custom_extractor_class(saved)
    inputs = []
    for key, space in leaves(saved.observation_space).items():
        if is_stock and cnn_weights(saved, extractor, key):
            inputs.append(input_of(key, space, "chw"))
        elif isinstance(space, Box) and is_image(space):
            layout: Layout = "chw" if space.shape[0] == min(space.shape) else "hwc"
            # A stock extractor without convolutions only flattens the image, so nothing confirms its layout.
            inputs.append(dataclasses.replace(input_of(key, space, layout), layout_guessed=is_stock))
        else:
            inputs.append(input_of(key, space))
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
