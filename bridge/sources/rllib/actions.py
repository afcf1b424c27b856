"""RLlib's action distributions, and what it does to an action on its way to the environment."""

import dataclasses
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from bridge.checkpoints.spaces import Box, CompositeSpace, DiscreteSpace, Leaf, flat_size, leaves
from bridge.errors import UnsupportedError
from bridge.policy import Continuous, Discrete, Head
from bridge.policy.steps import Clip, action_mapping, action_steps
from bridge.sources.rllib.saved import RllibPolicy

# MIN_LOG_NN_OUTPUT and MAX_LOG_NN_OUTPUT, to which SAC's squashed Gaussian clips its log-std.
_SAC_LOG_STD_RANGE = (-5.0, 2.0)
_SAC_LOG_STD_RANGE_BEFORE_1_4 = (-20.0, 2.0)


@dataclass(frozen=True, eq=False)
class LogStd:
    """What a network knows of a Gaussian's log-std: its `values` with `free_log_std`, and any `limits`."""

    values: Tensor | None = None
    limits: tuple[float, float] | None = None


def action_heads(saved: RllibPolicy, log_std: LogStd, *, sac_tanh: bool | None) -> tuple[Head, ...]:
    """One head for each leaf of the action space. `sac_tanh` is the profile's key."""
    spaces = leaves(saved.action_space)
    has_names = not all(key.replace(".", "").isdigit() for key in spaces)
    if isinstance(saved.action_space, CompositeSpace) and has_names:
        saved.add_fact(f"actions are in the order {', '.join(spaces)}")
    heads: list[Head] = []
    for space in spaces.values():
        if isinstance(space, DiscreteSpace):
            heads.append(Discrete(space.sizes, samples=saved.samples))
        elif flat_size(space):
            heads.append(_continuous_head(space, saved, log_std, sac_tanh=sac_tanh))
    if not heads:
        raise UnsupportedError(f"{saved.label} has an action space with no actions in it. Train with at least one.")
    return tuple(heads)


def parameter_count(saved: RllibPolicy) -> int:
    """The width of the network's output: a mean and a log-std for each continuous action, a logit for each choice."""
    count = 0
    for space in leaves(saved.action_space).values():
        count += 2 * flat_size(space) if isinstance(space, Box) else flat_size(space)
    return count


def initial_action(saved: RllibPolicy) -> Tensor:
    """The previous action at the start of an episode, on the old stack: all zeros, which for a Discrete is action 0."""
    parts = []
    for space in leaves(saved.action_space).values():
        if isinstance(space, DiscreteSpace):
            for size in space.sizes:
                one_hot = torch.zeros(size)
                one_hot[0] = 1
                parts.append(one_hot)
        else:
            parts.append(torch.zeros(flat_size(space)))
    return torch.cat(parts)


def _continuous_head(space: Leaf, saved: RllibPolicy, log_std: LogStd, *, sac_tanh: bool | None) -> Continuous:
    if not isinstance(space, Box) or space.dtype.kind != "f":
        kind = "Box of whole numbers" if isinstance(space, Box) else "MultiBinary space"
        raise UnsupportedError(f"{saved.label} acts in a {kind}, which we do not rebuild. Train with MultiDiscrete.")
    low, high = space.low.ravel(), space.high.ravel()
    head = Continuous(low.size, mapping=_mapping(space, saved), bounds=(low, high))
    # The old stack squashes only when it rescales.
    squashes = saved.family == "sac" and (saved.stack == "new" or saved.normalize_actions)
    if squashes:
        head = dataclasses.replace(head, squash=nn.Tanh())
    if not saved.samples:
        return head

    values: Tensor | Literal["head"] = "head" if log_std.values is None else log_std.values
    if not squashes:
        return dataclasses.replace(head, log_std=values, log_std_range=log_std.limits)
    limits = _SAC_LOG_STD_RANGE_BEFORE_1_4 if saved.version < (1, 4) else _SAC_LOG_STD_RANGE
    greedy_squash = _greedy_squash(saved, sac_tanh=sac_tanh)
    return dataclasses.replace(head, log_std=values, log_std_range=limits, greedy_squash=greedy_squash)


def _greedy_squash(saved: RllibPolicy, *, sac_tanh: bool | None) -> nn.Module | None:
    """What SAC's greedy action passes through in place of tanh, if it differs from the samples."""
    if saved.stack == "old" or sac_tanh:
        saved.add_fact("actions pass through tanh")
        return None
    if sac_tanh is None:
        saved.warn(
            "sac-skips-tanh",
            "On the new API stack, SAC's samples pass through tanh but its greedy action does not. The model does the "
            "same, so it matches RLlib's evaluation. Set source.sac_tanh to true for the center of what was trained, "
            "or to false to accept this.",
        )
    saved.add_fact("sampled actions pass through tanh")
    return nn.Identity()


def _mapping(box: Box, saved: RllibPolicy) -> nn.Module:
    low, high = box.low.ravel(), box.high.ravel()
    rescale = saved.normalize_actions and box.bounded and box.dtype != np.float16
    # With both keys set, the new stack never gets to its clip, even for a Box that it cannot rescale.
    clip = saved.clip_actions and not (saved.normalize_actions and saved.stack == "new")
    if rescale and clip and saved.version < (1, 5):
        # The sampler clipped to the environment's bounds, and only then did a wrapper rescale from -1..1.
        saved.add_fact("continuous actions are clipped to their bounds, rescaled from -1..1 to them and clipped again")
        return nn.Sequential(Clip(low, high), *action_steps(low, high, rescale=True, clip=True))
    if rescale:
        saved.add_fact("continuous actions are rescaled from -1..1 to their bounds and clipped")
    elif clip:
        saved.add_fact("continuous actions are clipped to their bounds")
    else:
        saved.add_fact("continuous actions are neither rescaled nor clipped, as in training")
    return action_mapping(low, high, rescale=rescale, clip=rescale or clip)
