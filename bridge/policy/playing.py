"""A policy's own network playing an episode, for where the original model is not at hand."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bridge.arrays import Array
from bridge.policy.heads import Continuous
from bridge.policy.network import join, split
from bridge.policy.policy import Policy, Reference


class _GreedyAction(NamedTuple):
    """One agent's action, and the form in which the network reads it at the next step."""

    continuous: list[float]
    indices: list[int]
    as_previous: Tensor


def own_reference(policy: Policy) -> Reference:
    """Make a `Reference` of the policy itself. It proves nothing of the network, but wrappers can be put around it."""

    @torch.no_grad()
    def play(episode: Sequence[Array]) -> tuple[Array | None, Array | None]:
        state = None if policy.initial_state is None else policy.initial_state[None]
        previous = None if policy.initial_action is None else policy.initial_action[None]
        continuous, discrete = [], []
        for observations in zip(*episode, strict=True):
            inputs = [torch.tensor(values[None], dtype=torch.float32) for values in observations]
            parameters, state = policy.network(inputs, state, previous)
            action = _act_greedily(policy, parameters)
            continuous.append(action.continuous)
            discrete.append(action.indices)
            if previous is not None:
                previous = action.as_previous
        continuous_actions = np.array(continuous) if continuous[0] else None
        discrete_actions = np.array(discrete) if discrete[0] else None
        return continuous_actions, discrete_actions

    return play


def _act_greedily(policy: Policy, parameters: Tensor) -> _GreedyAction:
    continuous, indices, as_previous = [], [], []
    widths = [head.width for head in policy.heads]
    for head, own in zip(policy.heads, split(parameters, widths), strict=True):
        if isinstance(head, Continuous):
            chosen = head.choose(own, None)
            continuous += head.mapping(chosen)[0].tolist()
            as_previous.append(chosen)
        else:
            for scores in split(own, head.branches):
                best = scores.argmax(1)
                indices.append(int(best))
                as_previous.append(functional.one_hot(best, scores.shape[1]).float())
    return _GreedyAction(continuous, indices, join(as_previous))
