"""What RLlib does to an observation ahead of the network, as a list of steps for each leaf of the space."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import nn

from bridge.checkpoints.spaces import Box, DiscreteSpace, Leaf, flat_size, leaves
from bridge.errors import ObservationMismatchError, UnsupportedError
from bridge.policy.inputs import Input, Layout, input_of
from bridge.policy.layers import Conv
from bridge.policy.steps import Affine, Flatten, Normalize, OneHot, Stack, Step
from bridge.sources.rllib.saved import (
    AtariRamPreprocessor,
    FlattenObservations,
    FrameStacking,
    MeanStdFilter,
    PreviousAction,
    RllibPolicy,
)


@dataclass(eq=False)
class ObservationLeaf:
    """One leaf of the observation. `shape` is that of one frame after `steps`; a Discrete is one-hot once `flat`."""

    key: str
    space: Leaf
    shape: tuple[int, ...]
    steps: list[Step] = field(default_factory=list)
    flat: bool = False

    @property
    def size(self) -> int:
        """How many values one frame has after `steps`."""
        return math.prod(self.shape)

    def flatten(self) -> None:
        """Add the step that makes it a vector."""
        if self.flat:
            return
        self.steps.append(OneHot(self.space.sizes) if isinstance(self.space, DiscreteSpace) else Flatten())
        self.shape = (flat_size(self.space),)
        self.flat = True


@dataclass
class Preprocessing:
    """The way from an observation to the network. With `previous_action`, that is the last of `leaves`."""

    leaves: list[ObservationLeaf]
    previous_action: bool = False
    frames: int = 1


def preprocessing_of(saved: RllibPolicy) -> Preprocessing:
    """Work out what the policy's preprocessors do to each leaf of its observation."""
    result = Preprocessing([_leaf(key, space, saved) for key, space in leaves(saved.observation_space).items()])
    for preprocessor in saved.preprocessors:
        if result.frames > 1:
            message = f"{saved.label} has a connector after FrameStacking. Only the last one may stack frames."
            raise UnsupportedError(message, code="custom-connector")
        if isinstance(preprocessor, FlattenObservations):
            result.leaves = [leaf for leaf in result.leaves if leaf.key.partition(".")[0] not in preprocessor.dropped]
            for leaf in result.leaves:
                leaf.flatten()
        elif isinstance(preprocessor, AtariRamPreprocessor):
            _rescale_ram(result.leaves, saved)
        elif isinstance(preprocessor, MeanStdFilter):
            _normalize(result.leaves, preprocessor, saved)
        elif isinstance(preprocessor, FrameStacking) and preprocessor.count != 1:
            result.frames = preprocessor.count
            for leaf in result.leaves:
                leaf.steps.append(Stack(preprocessor.count))
        elif isinstance(preprocessor, PreviousAction):
            size = flat_size(saved.action_space)
            space = Box(np.zeros(size), np.ones(size), np.dtype(np.float32))
            result.leaves.append(ObservationLeaf("", space, space.shape))
            result.previous_action = True
            saved.add_fact("the previous action is kept in memory")
    result.leaves = [leaf for leaf in result.leaves if leaf.size]  # Unity has no sensor of size 0.
    if not result.leaves:
        raise UnsupportedError(
            f"{saved.label} observes nothing: its observation space has no values in it. A model in Unity needs at "
            "least one sensor, so train with one."
        )
    return result


def policy_inputs(
    saved: RllibPolicy, observed: Sequence[ObservationLeaf], network: nn.Module, *, frames: int
) -> tuple[Input, ...]:
    """One input for each leaf. `frames` is how many of them the policy stacks."""
    # RLlib's own convolutions take HWC. What a flattened image or a user's network takes is told from the shape.
    flattens_images = saved.stack == "new" and any(leaf.flat for leaf in observed)
    layout: Layout | None = None
    if frames > 1 or not (saved.custom_class or flattens_images):
        layout = "hwc"
    has_convolutions = any(isinstance(layer, Conv) for layer in network.modules())
    inputs = []
    for leaf in observed:
        policy_input = input_of(leaf.key, leaf.space, layout)
        if policy_input.layout and not has_convolutions:
            policy_input = dataclasses.replace(policy_input, layout_guessed=frames == 1)
        inputs.append(policy_input)
    return tuple(inputs)


def _leaf(key: str, space: Leaf, saved: RllibPolicy) -> ObservationLeaf:
    if not isinstance(space, DiscreteSpace):
        return ObservationLeaf(key, space, space.shape)
    if any(space.starts):
        which = f" ({key})" if key else ""
        raise UnsupportedError(
            f"{saved.label} observes a choice{which} that does not start at 0, which RLlib's versions encode "
            "differently. Train with start=0."
        )
    return ObservationLeaf(key, space, (len(space.sizes),))


def _rescale_ram(observed: list[ObservationLeaf], saved: RllibPolicy) -> None:
    for leaf in observed:
        if isinstance(leaf.space, DiscreteSpace) or leaf.space.shape != (128,):
            continue
        leaf.steps.append(Affine(1 / 128, -1.0))
        leaf.flat = True
        which = f"observation {leaf.key}" if leaf.key else "this one"
        saved.warn(
            "atari-ram-rescale",
            "RLlib's old stack takes any observation of 128 values for Atari RAM, so it trained on (x - 128) / 128 "
            f"for {which}. The model does the same. Set source.atari_ram to true to accept this, or to false if the "
            "game now rescales it.",
        )


def _normalize(observed: list[ObservationLeaf], filtering: MeanStdFilter, saved: RllibPolicy) -> None:
    """Add each leaf's share of the filter to its steps."""
    moments = list(filtering.moments)
    if len(moments) == 1 and all(leaf.flat for leaf in observed):  # One filter for the joined vector.
        mean, std = moments[0]
        ends = np.cumsum([leaf.size for leaf in observed])[:-1]
        means, stds = np.split(mean.ravel(), ends), np.split(std.ravel(), ends)
        moments = list(zip(means, stds, strict=True))
    mismatch = ObservationMismatchError(
        f"The MeanStdFilter does not have the shape of the observations of {saved.label}. Check that it is this run's."
    )
    if len(moments) != len(observed):
        raise mismatch
    for leaf, (mean, std) in zip(observed, moments, strict=True):
        if not leaf.size or (isinstance(leaf.space, DiscreteSpace) and not leaf.flat):
            continue
        if mean.size != leaf.size:
            raise mismatch
        holds_floats = leaf.flat or (isinstance(leaf.space, Box) and leaf.space.dtype.kind == "f")
        if not holds_floats:
            raise UnsupportedError(
                f"{saved.label} has a MeanStdFilter on whole numbers. RLlib casts the result back to their type, "
                "which cuts it off and wraps it round. Train with a float32 observation space."
            )
        mean, std = mean.reshape(leaf.shape), std.reshape(leaf.shape)
        leaf.steps.append(Normalize(mean, std, filtering.clip, origin="RLlib's MeanStdFilter"))
    clipped = f"clipped to +-{filtering.clip:g}" if filtering.clip else "not clipped"
    saved.add_fact(f"MeanStdFilter is baked in, from {filtering.count:,} observations, {clipped}")
