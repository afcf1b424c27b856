"""From a network's parameters to the agent's actions."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.builder.discrete import DiscreteSelector, group_branches, one_hot_of_best
from bridge.errors import ActionMismatchError
from bridge.policy import Continuous, Discrete, Head
from bridge.policy.heads import all_branches
from bridge.policy.network import join, split
from bridge.policy.steps import Clip
from bridge.profile import AgentActions


@dataclass
class Decision:
    """One step's actions, as columns to be joined.

    `scores` are the masked logits behind the discrete `indices`. `previous` is the action as the network reads it next.
    """

    continuous: list[Tensor] = field(default_factory=list)
    indices: list[Tensor] = field(default_factory=list)
    scores: list[Tensor] = field(default_factory=list)
    previous: list[Tensor] = field(default_factory=list)


class ActionAdapter(nn.Module):
    """Samples or picks each head's action, and lays the actions out as the agent takes them.

    `noise_sizes` is the noise that each head takes, and `groups` Unity's branches for each of the policy's.
    """

    def __init__(self, heads: Sequence[Head], agent_actions: AgentActions, *, deterministic: bool) -> None:
        super().__init__()
        self.heads = tuple(heads)
        self._continuous_heads = [head for head in heads if isinstance(head, Continuous)]
        discrete_heads = [head for head in heads if isinstance(head, Discrete)]
        self.continuous = sum(head.size for head in self._continuous_heads)
        policy_branches = all_branches(heads)
        self.branches = policy_branches if agent_actions.branches is None else agent_actions.branches
        agent_continuous = self.continuous if agent_actions.continuous is None else agent_actions.continuous
        groups = group_branches(policy_branches, self.branches)
        if groups is None or agent_continuous != self.continuous:
            raise ActionMismatchError(
                f"The agent's actions do not fit the policy. The agent (actions) has {agent_continuous} continuous and "
                f"branches {list(self.branches)}. The policy has {self.continuous} continuous and branches "
                f"{list(policy_branches)}. Correct actions.continuous or actions.branches; flattened branches must "
                "multiply to the policy's size."
            )
        self.groups = groups
        self.facts = []
        for group in groups:
            if len(group) > 1:
                self.facts.append(f"the flattened branch of {np.prod(group)} becomes branches {list(group)}")

        selectors = []
        first_branch = 0
        for head in discrete_heads:
            selectors.append(DiscreteSelector(head, groups[first_branch : first_branch + len(head.branches)]))
            first_branch += len(head.branches)
        self.selectors = nn.ModuleList(selectors)
        self._mask_sizes = [selector.mask_width for selector in selectors]
        self.noise_sizes = [0 if deterministic else _noise_size(head) for head in heads]
        self.clip = self._clip_from_profile(agent_actions)

    def forward(
        self, parameters: Tensor, mask: Tensor | None, noise: Tensor | None, *, keep_previous: bool
    ) -> Decision:
        """Without `noise`, the greedy actions. `keep_previous` asks for the discrete ones as one-hots too."""
        decision = Decision()
        selectors = iter(self.selectors)
        masks = iter([] if mask is None else split(mask, self._mask_sizes))
        head_parameters = split(parameters, [head.width for head in self.heads])
        noise_start = 0
        for head, own_parameters, noise_size in zip(self.heads, head_parameters, self.noise_sizes, strict=True):
            own_noise = None
            if noise is not None and noise_size:
                own_noise = noise[:, noise_start : noise_start + noise_size]
                noise_start += noise_size
            if isinstance(head, Continuous):
                action = head.choose(own_parameters, own_noise)
                decision.continuous.append(head.mapping(action))
                decision.previous.append(action)
                continue
            selection = next(selectors)(own_parameters, next(masks), own_noise)
            decision.indices += selection.indices
            decision.scores += selection.scores
            if keep_previous:
                decision.previous += [one_hot_of_best(scores) for scores in selection.scores]
        if self.clip:
            decision.continuous = [self.clip(join(decision.continuous))]
        return decision

    def policy_mask(self, mask: Tensor) -> Tensor:
        """A copy of Unity's action mask with one value for each of the policy's own discrete actions."""
        parts = zip(self.selectors, split(mask, self._mask_sizes), strict=True)
        return join([selector.policy_mask(part) for selector, part in parts]).clone()  # type: ignore[operator]

    def _clip_from_profile(self, agent_actions: AgentActions) -> Clip | None:
        """The profile's bounds are a clip where the policy records none, and must agree where it does."""
        if agent_actions.low is None and agent_actions.high is None:
            return None
        low = self._for_each_action(-np.inf if agent_actions.low is None else agent_actions.low, "low")
        high = self._for_each_action(np.inf if agent_actions.high is None else agent_actions.high, "high")
        if not (low <= high).all():
            raise ActionMismatchError("actions.low must not be above actions.high. Correct them.")
        trained_lows, trained_highs = [], []
        for head in self._continuous_heads:
            if head.bounds is None:
                self.facts.append(f"actions are clipped to {_text(low)} .. {_text(high)}, as the profile says")
                return Clip(low, high)
            trained_lows.append(np.broadcast_to(np.ravel(head.bounds[0]), head.size))
            trained_highs.append(np.broadcast_to(np.ravel(head.bounds[1]), head.size))
        if agent_actions.low is not None:
            _check_bound("low", low, np.concatenate(trained_lows))
        if agent_actions.high is not None:
            _check_bound("high", high, np.concatenate(trained_highs))
        return None

    def _for_each_action(self, bound: ArrayLike, key: str) -> Array:
        values = np.ravel(bound)
        if not self.continuous or len(values) not in (1, self.continuous):
            raise ActionMismatchError(
                f"actions.{key} has {len(values)} values, but the policy has {self.continuous} continuous actions. "
                "Give one number, or one for each."
            )
        return np.broadcast_to(values, self.continuous)


def _noise_size(head: Head) -> int:
    if not head.samples:
        return 0
    return head.size if isinstance(head, Continuous) else 2 * head.width


def _check_bound(key: str, given: Array, trained: Array) -> None:
    if not np.allclose(trained, given, rtol=1e-6, atol=1e-5):
        raise ActionMismatchError(
            f"actions.{key} is {_text(given)}, but the policy was trained with {_text(trained)}. "
            "Remove the key: the checkpoint's bounds are used."
        )


def _text(values: Array) -> str:
    return f"[{', '.join(f'{value:g}' for value in values)}]"
