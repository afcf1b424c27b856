"""Distributions over actions, and what happens to an action on its way to the environment."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.policy.steps import Step, run_numpy

# Far from what training saw, a network's log-std can be thousands, and infinite noise makes actions and memory NaN.
_MAX_LOG_STD = 30.0


@dataclass(frozen=True, eq=False)
class Continuous:
    """`size` continuous actions: `mapping(squash(mean + noise * std))`, or greedily `mapping(squash(mean))`.

    `log_std` is a fixed vector; "head" where the network gives the means and then the log-stds; or None where there
    is no distribution. `greedy_squash` is for a framework whose greedy action skips `squash`. `bounds` is the low and
    high of the action space, where known; it only informs, and `mapping` does any clipping or rescaling.
    """

    size: int
    log_std: Tensor | Literal["head"] | None = None
    log_std_range: tuple[float, float] | None = None
    squash: nn.Module = field(default_factory=nn.Identity)
    greedy_squash: nn.Module | None = None
    mapping: nn.Module = field(default_factory=nn.Identity)
    bounds: tuple[Array, Array] | None = None

    @property
    def width(self) -> int:
        """How many of the network's outputs this head takes."""
        return 2 * self.size if isinstance(self.log_std, str) else self.size

    @property
    def samples(self) -> bool:
        """Whether there is a distribution to sample from."""
        return self.log_std is not None

    def followed_by(self, steps: Sequence[Step]) -> "Continuous":
        """Add steps to the end of `mapping`. `bounds` become what those make of them."""
        low, high = self.bounds or (-np.inf, np.inf)
        ends = np.stack([np.broadcast_to(np.ravel(end), self.size) for end in (low, high)])
        # Infinity goes through the steps as a large number, since a scale of zero would make NaN of it.
        ends = run_numpy(steps, ends.clip(-1e30, 1e30))
        ends = np.where(np.abs(ends) > 1e20, np.copysign(np.inf, ends), ends)
        low, high = np.sort(ends, 0)  # A negative scale swaps them.
        bounds = (low, high) if np.isfinite(ends).any() else None
        return replace(self, mapping=nn.Sequential(self.mapping, *steps), bounds=bounds)

    def choose(self, parameters: Tensor, noise: Tensor | None) -> Tensor:
        """Pick the action before `mapping`, [batch, size]. `noise` is standard normal, or None to act greedily."""
        mean = parameters[:, : self.size]
        if noise is None or self.log_std is None:
            squash = self.squash if self.greedy_squash is None else self.greedy_squash
            greedy: Tensor = squash(mean)
            return greedy
        log_std = parameters[:, self.size :] if isinstance(self.log_std, str) else self.log_std
        if self.log_std_range:
            log_std = log_std.clamp(*self.log_std_range)
        elif isinstance(self.log_std, str):
            log_std = log_std.clamp(max=_MAX_LOG_STD)
        sample: Tensor = self.squash(mean + noise * torch.exp(log_std))
        return sample


@dataclass(frozen=True)
class Discrete:
    """One choice for each branch, from one score for each action. The scores are logits if it `samples`."""

    branches: tuple[int, ...]
    samples: bool = True

    @property
    def width(self) -> int:
        """How many of the network's outputs this head takes."""
        return sum(self.branches)


Head = Continuous | Discrete


def all_branches(heads: Sequence[Head]) -> tuple[int, ...]:
    """The size of each discrete branch, over all `heads`."""
    branches: list[int] = []
    for head in heads:
        if isinstance(head, Discrete):
            branches += head.branches
    return tuple(branches)
