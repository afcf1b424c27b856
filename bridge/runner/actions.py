"""The actions that a model chose, and how format 2's log-probabilities become indices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from bridge.arrays import Array


@dataclass(frozen=True, slots=True, eq=False)
class Actions:
    """The actions for a batch of agents.

    `continuous` is float32 [agents, n] and `discrete` int32 [agents, branches]; it unpacks as those two.
    A format 2 model also gives `probabilities`: one [agents, size] array for each branch.
    """

    continuous: Array
    discrete: Array
    probabilities: tuple[Array, ...] | None = None

    def __iter__(self) -> Iterator[Array]:
        return iter((self.continuous, self.discrete))


def branch_probabilities(log_probabilities: Array, branches: Sequence[int]) -> tuple[Array, ...]:
    """The softmax of each branch's slice of [agents, sum(branches)]."""
    probabilities = []
    for part in np.split(log_probabilities.astype(np.float64), list(accumulate(branches[:-1])), axis=1):
        with np.errstate(invalid="ignore"):
            weights = np.exp(part - part.max(axis=1, keepdims=True))
        probabilities.append(weights / weights.sum(axis=1, keepdims=True))
    return tuple(probabilities)


def choose_actions(probabilities: Sequence[Array], noise: np.random.Generator | None) -> Array:
    """One index for each branch: drawn as Unity draws it, or the most likely one if there is no `noise`."""
    columns = []
    for branch in probabilities:
        if noise is None:
            columns.append(branch.argmax(axis=1))
        else:
            cumulative = branch.cumsum(axis=1)
            draws = noise.random((len(branch), 1)) * cumulative[:, -1:]
            columns.append((cumulative <= draws).sum(axis=1))
    return np.stack(columns, axis=1).astype(np.int32)
