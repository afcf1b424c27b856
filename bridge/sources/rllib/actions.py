"""RLlib's action distributions, and what it does to an action on its way to the environment."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from bridge.checkpoints.spaces import Box, Choice, Group, Leaf, flat_size, leaves
from bridge.errors import UnsupportedError
from bridge.policy import Continuous, Discrete, Head
from bridge.policy.layers import Clip, rescale
from bridge.sources.rllib.saved import Saved

SAC_LOG_STD_RANGE = (-5.0, 2.0)


@dataclass(frozen=True, eq=False)
class Spread:
    """How a Box is sampled. `log_std` is set where it is a free parameter; `samples` is false where there is none."""

    log_std: Tensor | None = None
    log_std_range: tuple[float, float] | None = None
    samples: bool = True


def action_heads(saved: Saved, spread: Spread, sac_tanh: bool | None) -> tuple[Head, ...]:
    parts = leaves(saved.action_space)
    if isinstance(saved.action_space, Group) and not all(key.replace(".", "").isdigit() for key in parts):
        saved.facts.append(f"actions are in the order {', '.join(parts)}")
    return tuple(_head(leaf, saved, spread, sac_tanh) for leaf in parts.values())


def parameter_count(saved: Saved) -> int:
    """The width of the network's output."""
    return sum(head.width for head in action_heads(_quiet(saved), Spread(), True))


def first_action(saved: Saved) -> Tensor:
    """The old stack starts an episode as if its last action had been all zeros, which for a choice is action 0."""
    parts = []
    for leaf in leaves(saved.action_space).values():
        if isinstance(leaf, Choice):
            parts += [torch.eye(size)[0] for size in leaf.sizes]
        else:
            parts.append(torch.zeros(flat_size(leaf)))
    return torch.cat(parts)


def _quiet(saved: Saved) -> Saved:
    return Saved(**vars(saved) | {"facts": [], "findings": []})


def _head(leaf: Leaf, saved: Saved, spread: Spread, sac_tanh: bool | None) -> Head:
    if isinstance(leaf, Choice):
        return Discrete(leaf.sizes, samples=spread.samples and saved.family != "dqn")
    if not isinstance(leaf, Box) or leaf.dtype.kind != "f":
        raise UnsupportedError(
            f"{saved.label} acts in a {'Box of whole numbers' if isinstance(leaf, Box) else 'MultiBinary space'}, "
            "which we do not rebuild. Train with MultiDiscrete."
        )
    low, high = leaf.low.ravel(), leaf.high.ravel()
    mapping = _mapping(leaf, saved)
    log_std = spread.log_std if spread.log_std is not None else "head" if spread.samples else None
    # The old stack squashes only when it rescales.
    if saved.family != "sac" or (saved.stack == "old" and not saved.normalize_actions):
        return Continuous(low.size, log_std, spread.log_std_range, mapping=mapping, bounds=(low, high))
    skips = saved.stack == "new" and not sac_tanh
    if saved.stack == "new" and sac_tanh is None:
        saved.warn(
            "sac-skips-tanh",
            "On the new API stack, SAC's samples pass through tanh but its greedy action does not. The model does the "
            "same, so it matches RLlib's evaluation. Set source.sac_tanh to true for the centre of what was trained, "
            "or to false to accept this.",
        )
    saved.facts.append("sampled actions pass through tanh" if skips else "actions pass through tanh")
    greedy = nn.Identity() if skips else None
    return Continuous(low.size, log_std, SAC_LOG_STD_RANGE, nn.Tanh(), greedy, mapping, (low, high))


def _mapping(box: Box, saved: Saved) -> nn.Module:
    low, high = box.low.ravel(), box.high.ravel()
    if saved.normalize_actions and box.bounded and box.dtype != np.float16:
        fact, mapping = (
            "rescaled from -1..1 to their bounds and clipped",
            nn.Sequential(rescale(low, high), Clip(low, high)),
        )
    # Only the old stack's connectors apply both settings.
    elif saved.clip_actions and (not saved.normalize_actions or saved.config.get("enable_connectors")):
        fact, mapping = "clipped to their bounds", nn.Sequential(Clip(low, high))
    else:
        fact, mapping = "neither rescaled nor clipped, as in training", nn.Sequential()
    if (fact := f"continuous actions are {fact}") not in saved.facts:
        saved.facts.append(fact)
    return mapping
