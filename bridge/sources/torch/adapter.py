"""One way to call a plain module and a TorchRL policy."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.errors import MissingKeyError
from bridge.findings import Finding
from bridge.messages import BLANK
from bridge.policy import Input
from bridge.profile import Profile
from bridge.sources.bare.outputs import Output


class ModuleAdapter(nn.Module):
    """Calls the user's `module` for a batch of agents. `state_shapes` leave out the batch axis.

    `true_forbids` says that the module reads its action mask as mlagents-envs gives it.
    """

    inputs: tuple[Input, ...]
    outputs: list[Output]
    state_shapes: list[tuple[int, ...]]

    def __init__(self, module: nn.Module, profile: Profile, label: str, *, true_forbids: bool = False) -> None:
        super().__init__()
        self.training = False
        self.module = module
        self.profile = profile
        self.label = label
        self.dtype = next((value.dtype for value in module.parameters() if value.is_floating_point()), torch.float32)
        self.reads_mask = False
        self.true_forbids = true_forbids
        self.facts: list[str] = []
        self.findings: list[Finding] = []

    def forward(
        self, observations: Sequence[Tensor], states: Sequence[Tensor], mask: Tensor | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return a value for each of `outputs`, and the next states. Agents are on axis 0. No `mask` allows all."""
        raise NotImplementedError

    def play(self, episode: Sequence[Tensor]) -> list[Array]:
        """Run the user's own model over one episode, a step at a time. The result is for `Description.greedy`."""
        raise NotImplementedError

    def cast(self, observation: Input, values: Tensor) -> Tensor:
        """Give an observation the type that the module takes. It is a copy, which the module may change in place."""
        return values.to(torch.int64 if observation.categories else self.dtype).clone()

    def zero_states(self, agents: int) -> list[Tensor]:
        """The states at the start of an episode."""
        return [torch.zeros(agents, *shape) for shape in self.state_shapes]

    def open_mask(self, agents: int) -> Tensor:
        """An action mask that allows everything."""
        branches = self.profile.actions.branches
        if not branches:
            raise MissingKeyError(f"{self.label} reads an action mask of unknown size.", {"actions.branches": BLANK})
        width = math.prod(branches) if self.profile.source.flattened else sum(branches)
        return torch.ones(agents, width, dtype=torch.bool)

    def mask_argument(self, agents: int, allowed: Tensor | None) -> Tensor:
        """The mask as the module reads it. Without `allowed`, all actions are."""
        if allowed is None:
            allowed = self.open_mask(agents)
        return ~allowed if self.true_forbids else allowed
