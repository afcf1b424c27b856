"""What RLlib does to an observation ahead of the network, written as one chain of layers for each leaf."""

import math
from dataclasses import dataclass, field

import numpy as np
from torch import nn

from bridge.checkpoints.spaces import Box, DiscreteSpace, Leaf, flat_size, leaves
from bridge.errors import InputError, UnsupportedError
from bridge.policy.layers import Affine, Normalize, OneHot
from bridge.sources.rllib.saved import AtariRam, Filter, Flatten, Frames, PreviousAction, Saved


@dataclass(eq=False)
class Part:
    """One leaf. `shape` is what `layers` give; a choice is one-hot once it is flat."""

    key: str
    space: Leaf
    shape: tuple[int, ...]
    layers: nn.Sequential = field(default_factory=nn.Sequential)
    flat: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def flatten(self) -> None:
        if not self.flat:
            self.layers.append(OneHot(self.space.sizes) if isinstance(self.space, DiscreteSpace) else nn.Flatten())
            self.shape, self.flat = (flat_size(self.space),), True


@dataclass
class Observed:
    """With `previous`, the last of `parts` is the previous action. `frames` of each are stacked after its layers."""

    parts: list[Part]
    previous: bool = False
    frames: int = 1


def observe(saved: Saved) -> Observed:
    observed = Observed([_part(key, leaf, saved) for key, leaf in leaves(saved.observation_space).items()])
    for step in saved.steps:
        if observed.frames > 1:
            message = f"{saved.label} has a connector after FrameStacking. Only the last one may stack frames."
            raise UnsupportedError(message, code="custom-connector")
        if isinstance(step, Flatten):
            observed.parts = [part for part in observed.parts if part.key.partition(".")[0] not in step.dropped]
            for part in observed.parts:
                part.flatten()
        elif isinstance(step, AtariRam):
            _rescale_ram(observed.parts, saved)
        elif isinstance(step, Filter):
            _normalize(observed.parts, step, saved)
        elif isinstance(step, Frames):
            observed.frames = step.count
        elif isinstance(step, PreviousAction):
            size = flat_size(saved.action_space)
            observed.parts.append(Part("", Box(np.zeros(size), np.ones(size), np.dtype(np.float32)), (size,)))
            observed.previous = True
            saved.facts.append("the previous action is kept in memory")
    return observed


def _part(key: str, leaf: Leaf, saved: Saved) -> Part:
    if isinstance(leaf, DiscreteSpace) and any(leaf.starts):
        raise UnsupportedError(
            f"{saved.label} observes a choice{f' ({key})' * bool(key)} that does not start at 0, which RLlib's "
            "versions encode differently. Train with start=0."
        )
    return Part(key, leaf, (len(leaf.sizes),) if isinstance(leaf, DiscreteSpace) else leaf.shape)


def _rescale_ram(parts: list[Part], saved: Saved) -> None:
    for part in parts:
        if not isinstance(part.space, DiscreteSpace) and part.space.shape == (128,):
            part.layers.append(Affine(1 / 128, -1.0))
            part.flat = True
            saved.warn(
                "atari-ram-rescale",
                f"RLlib's old stack takes any observation of 128 values for Atari RAM, so it trained on "
                f"(x - 128) / 128 for {f'observation {part.key}' if part.key else 'this one'}. The model does "
                "the same. Set source.atari_ram to true to accept this, or to false if the game now rescales it.",
            )


def _normalize(parts: list[Part], filtering: Filter, saved: Saved) -> None:
    moments = list(filtering.moments)
    if len(moments) == 1 and all(part.flat for part in parts):
        ends = np.cumsum([part.size for part in parts])[:-1]
        moments = list(zip(*(np.split(np.ravel(values), ends) for values in moments[0]), strict=True))
    mismatch = InputError(
        f"The MeanStdFilter does not have the shape of the observations of {saved.label}. Check that it is this run's.",
        code="observation-mismatch",
    )
    if len(moments) != len(parts):
        raise mismatch
    for part, (mean, std) in zip(parts, moments, strict=True):
        if isinstance(part.space, DiscreteSpace) and not part.flat:
            continue
        if mean.size != part.size:
            raise mismatch
        if not part.flat and not (isinstance(part.space, Box) and part.space.dtype.kind == "f"):
            raise UnsupportedError(
                f"{saved.label} has a MeanStdFilter on whole numbers. RLlib casts the result back to their type, "
                "which cuts it off and wraps it round. Train with a float32 observation space."
            )
        part.layers.append(Normalize(mean.reshape(part.shape), std.reshape(part.shape), filtering.clip))
    clipped = f"clipped to +-{filtering.clip:g}" if filtering.clip else "not clipped"
    saved.facts.append(f"MeanStdFilter is baked in, from {filtering.count:,} observations, {clipped}")
