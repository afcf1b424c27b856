"""Discrete branches as ML-Agents lays them out in a mask: each one's actions side by side, in one row."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bridge.arrays import Array


def branch_starts(branches: Sequence[int]) -> NDArray[np.int64]:
    """The column of each branch's first action: [0, 3] for the branches [3, 2]."""
    sizes = np.array(branches, np.int64)
    return np.cumsum(sizes) - sizes


def best_in_branches(scores: Array, branches: Sequence[int]) -> NDArray[np.int32]:
    """The first action with the highest score in each branch: [agents, sum of branches] to [agents, branches]."""
    choices = np.zeros((len(scores), len(branches)), np.int32)
    for branch, start in enumerate(branch_starts(branches)):
        choices[:, branch] = scores[:, start : start + branches[branch]].argmax(axis=1)
    return choices
