"""Discrete actions: masks, sampling, and flattened branches undone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.policy import Discrete
from bridge.policy.constants import limit_tensor
from bridge.policy.layers import Linear
from bridge.policy.network import join, split

# Far below any logit or Q-value, and far above the floor of an output's guard.
_FORBIDDEN = 1e30


@dataclass(frozen=True)
class DiscreteSelection:
    """`scores` has one tensor for each of the policy's branches; `indices` one column for each of Unity's."""

    scores: list[Tensor]
    indices: list[Tensor]


class DiscreteSelector(nn.Module):
    """Chooses for one head. `groups` gives, for each of the head's branches, the branches of Unity's that it spans."""

    def __init__(self, head: Discrete, groups: Sequence[tuple[int, ...]]) -> None:
        super().__init__()
        self.head = head
        self.groups = list(groups)
        self.mask_width = sum(sum(group) for group in groups)
        # For each of the head's branches, the step from Unity's branches to the flattened one, and the step back.
        self.flatten = nn.ModuleList()
        self.unflatten = nn.ModuleList()
        for group in groups:
            if len(group) == 1:
                self.flatten.append(nn.Identity())
                self.unflatten.append(nn.Identity())
            else:
                table = _flattening_table(group)
                self.flatten.append(Linear(table))
                self.unflatten.append(Linear(table.T))

    def forward(self, scores: Tensor, mask: Tensor, noise: Tensor | None) -> DiscreteSelection:
        """`mask` is 1 where allowed. `noise` is [batch, 2 * width] and standard normal, or None to choose greedily."""
        mask = self.policy_mask(mask)
        scores = scores * mask + (mask - 1) * _FORBIDDEN
        if noise is not None:
            # Half the sum of two squared normals is exponential, and minus its log is Gumbel noise.
            first, second = split(noise * noise, [self.head.width] * 2)
            scores = scores - torch.log(first + second + 1e-20)
        branch_scores = split(scores, self.head.branches)
        unity_scores = []
        for own_scores, group, unflatten in zip(branch_scores, self.groups, self.unflatten, strict=True):
            if len(group) == 1:
                unity_scores.append(own_scores)
            else:
                unity_scores += split(unflatten(one_hot_of_best(own_scores)), group)
        return DiscreteSelection(branch_scores, [part.argmax(1, keepdim=True) for part in unity_scores])

    def policy_mask(self, mask: Tensor) -> Tensor:
        """Unity's mask for the head's own actions. A flattened action is allowed if each of its parts is."""
        if all(len(group) == 1 for group in self.groups):
            return mask
        group_masks = split(mask, [sum(group) for group in self.groups])
        flattened = []
        for flatten, group, group_mask in zip(self.flatten, self.groups, group_masks, strict=True):
            flattened.append(torch.relu(flatten(group_mask) - (len(group) - 1)))
        return join(flattened)


def one_hot_of_best(scores: Tensor) -> Tensor:
    """The one-hot of the highest score, the first of equals. ArgMax and then Cast would throw on Sentis 1.2."""
    countdown = torch.arange(scores.shape[1], 0, -1, dtype=torch.float32)
    return _is_highest(_is_highest(scores) * countdown)


def group_branches(policy_branches: Sequence[int], agent_branches: Sequence[int]) -> list[tuple[int, ...]] | None:
    """For each of the policy's branches, the run of the agent's whose product it is; None if there are no such runs."""
    groups = []
    remaining = list(agent_branches)
    for index, size in enumerate(policy_branches):
        is_last = index == len(policy_branches) - 1
        count = len(remaining) if is_last else 1
        while count < len(remaining) and math.prod(remaining[:count]) != size:
            count += 1
        if not remaining or math.prod(remaining[:count]) != size:
            return None
        groups.append(tuple(remaining[:count]))
        remaining = remaining[count:]
    return None if remaining else groups


def _is_highest(scores: Tensor) -> Tensor:
    """One at each row's highest scores, and zero elsewhere."""
    return torch.sign(scores - scores.amax(1, keepdim=True)) + 1


def _flattening_table(group: Sequence[int]) -> Array:
    """The one-hots of each flattened action, in the order of ML-Agents' ActionFlattener: [prod(group), sum(group)]."""
    limit_tensor(math.prod(group) * sum(group), f"An action flattened from the branches {list(group)}")
    choices = np.unravel_index(np.arange(math.prod(group)), group)
    one_hots = [choice[:, None] == np.arange(size) for choice, size in zip(choices, group, strict=True)]
    return np.concatenate(one_hots, 1).astype(np.float32)
