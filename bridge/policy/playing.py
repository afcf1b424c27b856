"""A policy's own network playing an episode, for where the original model is not at hand."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bridge.arrays import Array
from bridge.policy.heads import Continuous
from bridge.policy.network import join, split
from bridge.policy.policy import Policy, Reference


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
            actions, indices, remembered = _act_greedily(policy, parameters)
            continuous.append(actions)
            discrete.append(indices)
            if previous is not None:
                previous = remembered
        continuous_actions = np.array(continuous) if continuous[0] else None
        discrete_actions = np.array(discrete) if discrete[0] else None
        return continuous_actions, discrete_actions

    return play


def _act_greedily(policy: Policy, parameters: Tensor) -> tuple[list[float], list[int], Tensor]:
    """One agent's continuous actions and indices, and both as the network reads them at the next step."""
    actions, indices, remembered = [], [], []
    for head, own in zip(policy.heads, split(parameters, [head.width for head in policy.heads]), strict=True):
        if isinstance(head, Continuous):
            remembered.append(head.choose(own, None))
            actions += head.mapping(remembered[-1])[0].tolist()
            continue
        for scores in split(own, head.branches):
            indices.append(int(scores.argmax()))
            remembered.append(functional.one_hot(scores.argmax(1), scores.shape[1]).float())
    return actions, indices, join(remembered)
