"""What a plain module and a TorchRL policy have in common once we know how to call them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.errors import MissingKeyError
from bridge.findings import Finding
from bridge.policy import Input
from bridge.profile import Profile
from bridge.sources.described import Output


class Actor(nn.Module):
    """The user's `module`, called for a batch of agents. `state_shapes` leave out the batch axis."""

    inputs: tuple[Input, ...]
    outputs: list[Output]
    state_shapes: list[tuple[int, ...]]

    def __init__(self, module: nn.Module, profile: Profile, label: str) -> None:
        super().__init__()
        self.training = False
        self.module, self.profile, self.label = module, profile, label
        self.dtype = next((value.dtype for value in module.parameters() if value.is_floating_point()), torch.float32)
        self.reads_mask = False
        self.facts: list[str] = []
        self.findings: list[Finding] = []

    def forward(
        self, observations: Sequence[Tensor], states: Sequence[Tensor], mask: Tensor | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """A value for each of `outputs`, and the next states, all with the agents first. No `mask` allows all."""
        raise NotImplementedError

    def play(self, episode: Sequence[Tensor]) -> list[Array]:
        """The user's own model over one episode, a step at a time, as `Description.greedy` takes it."""
        raise NotImplementedError

    def typed(self, one: Input, values: Tensor) -> Tensor:
        """A copy of an observation, of the type that the module takes."""
        return values.to(torch.int64 if one.categories else self.dtype).clone()

    def zero_states(self, agents: int) -> list[Tensor]:
        return [torch.zeros(agents, *shape) for shape in self.state_shapes]

    def open_mask(self, agents: int) -> Tensor:
        branches = self.profile.actions.branches
        if not branches:
            raise MissingKeyError(f"{self.label} reads an action mask of unknown size.", {"actions.branches": "[3]"})
        return torch.ones(agents, (math.prod if self.profile.source.flattened else sum)(branches), dtype=torch.bool)
