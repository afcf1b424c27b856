"""What every source returns."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.checkpoints.contents import Contents
from bridge.findings import Finding
from bridge.policy.heads import Continuous, Head
from bridge.policy.inputs import Input
from bridge.policy.stepped import SteppedNetwork
from bridge.policy.steps import Step, run_numpy

Reference = Callable[[Sequence[Array]], tuple[Array | None, Array | None]]
"""The original model playing one episode greedily, with nothing masked.

It takes one [steps, *shape] array for each input, and returns the continuous actions [steps, n] and the chosen indices
[steps, branches], each in the order of the heads, or None where there are none.
"""


@dataclass(frozen=True, kw_only=True, eq=False)
class Policy:
    """All that happens between an observation and an action.

    `network(inputs, state, previous)` returns `(parameters, next_state)`:
    - `inputs` is a list of one float32 [batch, *shape] tensor for each of `inputs`, as the environment gave them;
    - `state` is [batch, len(initial_state)], or None if `initial_state` is; so is `next_state`;
    - `previous` is the last action, [batch, len(initial_action)], or None if `initial_action` is. Head by head, it
      holds continuous actions after `squash` and before `mapping`, and each branch one-hot;
    - `parameters` is [batch, n]: the parameters of `heads`, side by side.

    `description` is one line on what was read. `facts` are short lines on what was found and baked in. `frames` counts
    the observations that the policy itself stacks. `user_code` says that the network runs code that is not ours.
    `checkpoint_values` is the checkpoint's contents by name, where a profile may point at statistics among them.
    `contents` is what the source's `survey` would say, where that would otherwise read the checkpoint a second time.
    `compared_with` is what runs in `reference`. It is empty where that, too, is only rebuilt by us from the weights.

    `inputs`, `network` and `reference` always begin at the same place, the environment's side of any `steps`.
    """

    inputs: tuple[Input, ...]
    network: nn.Module
    heads: tuple[Head, ...]
    initial_state: Tensor | None = None
    initial_action: Tensor | None = None
    description: str = ""
    facts: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    reference: Reference | None = None
    frames: int = 1
    user_code: bool = False
    checkpoint_values: Mapping[str, Any] | None = None
    contents: Contents | None = None
    compared_with: tuple[Literal["original", "wrappers"], ...] = ("original",)

    @property
    def steps(self) -> tuple[tuple[Step, ...], ...]:
        """For each input, the steps that `with_steps` has put ahead of the network, in running order.

        Where several inputs are joined into one, the lists end; `network.network` has the steps after that.
        """
        steps: list[tuple[Step, ...]] = [() for _ in self.inputs]
        network = self.network
        while isinstance(network, SteppedNetwork):
            steps = [outer + inner for outer, inner in zip(steps, network.steps, strict=True)]
            if network.join is not None:
                break
            network = network.network
        return tuple(steps)

    def with_facts(self, facts: Sequence[str]) -> "Policy":
        """Add to `facts`."""
        return dataclasses.replace(self, facts=(*self.facts, *facts))

    def with_findings(self, findings: Sequence[Finding]) -> "Policy":
        """Add to `findings`."""
        return dataclasses.replace(self, findings=(*self.findings, *findings))

    def with_steps(
        self,
        steps: Sequence[Sequence[Step]],
        *,
        inputs: Sequence[Input] | None = None,
        join: Sequence[int] | None = None,
        facts: Sequence[str] = (),
    ) -> "Policy":
        """Put steps between the environment and this policy: ahead of its network, and of its reference too.

        `steps` has a list for each input, in running order. `inputs` is what the environment gives the first of them,
        if that is not this policy's `inputs`. Steps of a later call run earlier, as a later wrapper is further out.
        With `join`, the vectors that the steps give are joined in that order, into this policy's one input.
        """
        inputs = self.inputs if inputs is None else tuple(inputs)
        policy = dataclasses.replace(self, inputs=inputs).with_facts(facts)
        if join is None and not any(len(own) for own in steps):
            return policy

        network = SteppedNetwork(inputs, steps, self.network, join)
        initial_state = self.initial_state
        if network.state_size:
            history = torch.zeros(network.state_size)
            initial_state = history if initial_state is None else torch.cat([history, initial_state])
        fact = f"the last {network.frames} observations are kept in memory, so Unity must not stack them"
        if network.frames > 1 and fact not in policy.facts:
            policy = policy.with_facts([fact])
        return dataclasses.replace(
            policy,
            network=network,
            initial_state=initial_state,
            frames=self.frames * network.frames,
            reference=None if self.reference is None else _with_observation_steps(self.reference, network),
        )

    def with_action_steps(self, steps: Sequence[Sequence[Step]]) -> "Policy":
        """Put steps between this policy's actions and the environment: a list for each continuous head, in order."""
        remaining = list(steps)
        heads = list(self.heads)
        sizes = []
        for index, head in enumerate(self.heads):
            if isinstance(head, Continuous):
                heads[index] = head.followed_by(remaining.pop(0))
                sizes.append(head.size)
        reference = None if self.reference is None else _with_action_steps(self.reference, steps, sizes)
        return dataclasses.replace(self, heads=tuple(heads), reference=reference)


def _with_observation_steps(reference: Reference, network: SteppedNetwork) -> Reference:
    """A reference that first runs the numpy form of the steps in `network`."""

    def play(episode: Sequence[Array]) -> tuple[Array | None, Array | None]:
        observations = []
        for own, values in zip(network.steps, episode, strict=True):
            observations.append(np.ascontiguousarray(run_numpy(own, values), np.float32))
        if network.join is not None:
            observations = [np.concatenate([observations[index] for index in network.join], 1)]
        return reference(observations)

    return play


def _with_action_steps(reference: Reference, steps: Sequence[Sequence[Step]], sizes: Sequence[int]) -> Reference:
    """A reference that ends with the numpy form of `steps`, a list for each continuous head of these `sizes`."""

    def play(episode: Sequence[Array]) -> tuple[Array | None, Array | None]:
        continuous, discrete = reference(episode)
        if continuous is None:
            return None, discrete
        parts = np.split(np.reshape(continuous, (len(continuous), -1)), np.cumsum(sizes)[:-1], 1)
        mapped = [run_numpy(own, part) for own, part in zip(steps, parts, strict=True)]
        return np.concatenate(mapped, 1), discrete

    return play
