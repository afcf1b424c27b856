"""A network that takes the action mask as an argument.

The graph allows such a network every action, and applies Unity's mask to its scores. That is exact if the network does
no more with the mask than forbid actions.
"""

import numpy as np
import torch
from torch import Tensor

from bridge.errors import UnsupportedError
from bridge.policy import Discrete
from bridge.policy.network import join, split
from bridge.runner.masks import random_masks
from bridge.sources.bare.heads import Description
from bridge.sources.torch.adapter import ModuleAdapter
from bridge.sources.user_code.purity import example_observations

_AGENTS = 8


def check_mask_only_forbids(adapter: ModuleAdapter, description: Description) -> None:
    """Refuse a network whose mask changes the odds among the allowed actions, or anything else."""
    branches: list[int] = []
    for head in description.heads:
        if isinstance(head, Discrete):
            branches += head.branches
    open_mask = adapter.open_mask(_AGENTS)
    if sum(branches) != open_mask.shape[1]:
        return  # The builder reports the misfit, with both sides.
    allowed = torch.from_numpy(random_masks(branches, _AGENTS, np.random.default_rng(0)))
    masked_afterwards = _outcome(adapter, description, open_mask, split(allowed, branches))
    masked_inside = _outcome(adapter, description, allowed, split(allowed, branches))
    if not torch.allclose(masked_afterwards, masked_inside, atol=1e-4):
        raise UnsupportedError(
            f"{adapter.label} does more with the action mask than forbid actions, and Unity's mask reaches only the "
            "final scores. Export the scores, or send the mask through a sensor too and give that sensor its key.",
            code="mask-as-input",
        )


def _outcome(adapter: ModuleAdapter, description: Description, mask: Tensor, allowed: list[Tensor]) -> Tensor:
    """All that follows from giving the network `mask`: the odds of each branch's `allowed` actions, and the rest."""
    values, states = adapter(example_observations(adapter.inputs, _AGENTS), adapter.zero_states(_AGENTS), mask.clone())
    parameters = split(description.parameters(values), [head.width for head in description.heads])
    parts = [state.float().flatten(1) for state in states]
    for head, own in zip(description.heads, parameters, strict=True):
        if not isinstance(head, Discrete):
            parts.append(own)
            continue
        for scores in split(own, head.branches):
            parts.append(scores.masked_fill(~allowed.pop(0), -1e30).softmax(1))
    return join(parts)
