"""RLlib's action distributions, and what it does to an action on its way to the environment."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from bridge.checkpoints.spaces import Box, CompositeSpace, DiscreteSpace, Leaf, flat_size, leaves
from bridge.errors import UnsupportedError
from bridge.policy import Continuous, Discrete, Head
from bridge.policy.layers import Clip, rescale
from bridge.sources.rllib.saved import Saved


@dataclass(frozen=True, eq=False)
class Spread:
    """How a Box is sampled. `log_std` is set where it is a free parameter."""

    log_std: Tensor | None = None
    log_std_range: tuple[float, float] | None = None


def action_heads(saved: Saved, spread: Spread, sac_tanh: bool | None) -> tuple[Head, ...]:
    parts = leaves(saved.action_space)
    if isinstance(saved.action_space, CompositeSpace) and not all(key.replace(".", "").isdigit() for key in parts):
        saved.facts.append(f"actions are in the order {', '.join(parts)}")
    return tuple(_head(leaf, saved, spread, sac_tanh) for leaf in parts.values())


def parameter_count(saved: Saved) -> int:
    """The width of the network's output."""
    return sum(flat_size(leaf) * (2 if isinstance(leaf, Box) else 1) for leaf in leaves(saved.action_space).values())


def first_action(saved: Saved) -> Tensor:
    """The old stack starts an episode as if its last action had been all zeros, which for a choice is action 0."""
    parts = []
    for leaf in leaves(saved.action_space).values():
        if isinstance(leaf, DiscreteSpace):
            parts += [torch.eye(size)[0] for size in leaf.sizes]
        else:
            parts.append(torch.zeros(flat_size(leaf)))
    return torch.cat(parts)


def _head(leaf: Leaf, saved: Saved, spread: Spread, sac_tanh: bool | None) -> Head:
    if isinstance(leaf, DiscreteSpace):
        return Discrete(leaf.sizes, samples=saved.family != "dqn")
    if not isinstance(leaf, Box) or leaf.dtype.kind != "f":
        raise UnsupportedError(
            f"{saved.label} acts in a {'Box of whole numbers' if isinstance(leaf, Box) else 'MultiBinary space'}, "
            "which we do not rebuild. Train with MultiDiscrete."
        )
    low, high = leaf.low.ravel(), leaf.high.ravel()
    mapping = _mapping(leaf, saved)
    log_std: Tensor | Literal["head"] = "head" if spread.log_std is None else spread.log_std
    # The old stack squashes only when it rescales.
    if saved.family != "sac" or (saved.stack == "old" and not saved.normalize_actions):
        return Continuous(low.size, log_std, spread.log_std_range, mapping=mapping, bounds=(low, high))
    skips = saved.stack == "new" and not sac_tanh
    if saved.stack == "new" and sac_tanh is None:
        saved.warn(
            "sac-skips-tanh",
            "On the new API stack, SAC's samples pass through tanh but its greedy action does not. The model does the "
            "same, so it matches RLlib's evaluation. Set source.sac_tanh to true for the center of what was trained, "
            "or to false to accept this.",
        )
    saved.facts.append("sampled actions pass through tanh" if skips else "actions pass through tanh")
    greedy = nn.Identity() if skips else None
    log_std_range = -20.0 if saved.version < (1, 4) else -5.0, 2.0
    return Continuous(low.size, log_std, log_std_range, nn.Tanh(), greedy, mapping, (low, high))


def _mapping(box: Box, saved: Saved) -> nn.Module:
    low, high = box.low.ravel(), box.high.ravel()
    if saved.normalize_actions and box.bounded and box.dtype != np.float16:
        saved.tell("continuous actions are rescaled from -1..1 to their bounds and clipped")
        return nn.Sequential(rescale(low, high), Clip(low, high))
    if saved.clip_actions and not (saved.normalize_actions and saved.stack == "new"):
        saved.tell("continuous actions are clipped to their bounds")
        return Clip(low, high)
    saved.tell("continuous actions are neither rescaled nor clipped, as in training")
    return nn.Identity()
