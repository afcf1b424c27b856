"""Discrete actions: masks, sampling, and flattened branches undone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.policy import Discrete
from bridge.policy.layers import Linear, limit_tensor
from bridge.policy.network import join, split

# Far below any logit or Q-value, and far above the floor of an output's guard.
_FORBIDDEN = 1e30


@dataclass(frozen=True)
class Chosen:
    """`scores` has one tensor for each of the policy's branches; `indices` one column for each of Unity's."""

    scores: list[Tensor]
    indices: list[Tensor]


class DiscreteSelector(nn.Module):
    """Chooses for one head. `groups` gives, for each of the head's branches, the branches of Unity's that it spans."""

    def __init__(self, head: Discrete, groups: Sequence[tuple[int, ...]]) -> None:
        super().__init__()
        self.head, self.groups = head, list(groups)
        self.mask_width = sum(map(sum, groups))
        tables = [_parts(group) if len(group) > 1 else None for group in groups]
        self.joiners = nn.ModuleList(nn.Identity() if table is None else Linear(table) for table in tables)
        self.splitters = nn.ModuleList(nn.Identity() if table is None else Linear(table.T) for table in tables)

    def forward(self, scores: Tensor, mask: Tensor, noise: Tensor | None) -> Chosen:
        """`mask` is 1 where allowed. `noise` is [batch, 2 * width] and standard normal, or None to choose greedily."""
        if any(len(group) > 1 for group in self.groups):
            masks = zip(self.joiners, self.groups, split(mask, [sum(group) for group in self.groups]), strict=True)
            mask = join([torch.relu(joiner(part) - (len(group) - 1)) for joiner, group, part in masks])
        scores = scores * mask + (mask - 1) * _FORBIDDEN
        if noise is not None:
            # Half the sum of two squared normals is exponential, and minus its log is Gumbel noise.
            first, second = split(noise * noise, [self.head.width] * 2)
            scores = scores - torch.log(first + second + 1e-20)
        branches = split(scores, self.head.branches)
        parts = []
        for own, group, splitter in zip(branches, self.groups, self.splitters, strict=True):
            parts += [own] if len(group) == 1 else split(splitter(winner(own)), group)
        return Chosen(branches, [part.argmax(1, keepdim=True) for part in parts])


def winner(scores: Tensor) -> Tensor:
    """The one-hot of the highest score, the first of equals. ArgMax and then Cast would throw on Sentis 1.2."""
    ranked = _highest(scores) * torch.from_numpy(np.arange(int(scores.shape[1]), 0, -1, dtype=np.float32))
    return _highest(ranked)


def group_branches(own: Sequence[int], wanted: Sequence[int]) -> list[tuple[int, ...]] | None:
    """For each of `own`, the run of `wanted` whose product it is; None if there are no such runs."""
    groups, rest = [], list(wanted)
    for at, size in enumerate(own):
        counts = range(1, len(rest) + 1) if at < len(own) - 1 else [len(rest)]
        count = next((count for count in counts if count and math.prod(rest[:count]) == size), None)
        if count is None:
            return None
        groups.append(tuple(rest[:count]))
        rest = rest[count:]
    return None if rest else groups


def _highest(scores: Tensor) -> Tensor:
    return torch.sign(scores - scores.amax(1, keepdim=True)) + 1


def _parts(group: Sequence[int]) -> Array:
    """[joint actions, sum(group)]: the one-hots of each joint action, in the order of ML-Agents' ActionFlattener."""
    limit_tensor(math.prod(group) * sum(group), f"An action flattened from the branches {list(group)}")
    chosen = np.unravel_index(np.arange(math.prod(group)), group)
    rows = [index[:, None] == np.arange(size) for index, size in zip(chosen, group, strict=True)]
    return np.concatenate(rows, 1).astype(np.float32)
