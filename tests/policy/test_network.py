"""The recurrent cells against torch's own, and what steps make of an action's bounds."""

import numpy as np
import pytest
import torch
from torch import nn

from bridge.policy import Continuous, Network
from bridge.policy.steps import Affine, Clip, Tanh
from bridge.policy.weights import Weights


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_stacked_cells_step_as_torch_runs_the_sequence(kind, bias):
    torch.manual_seed(0)
    original, episode = kind(3, 5, 2, bias=bias), torch.randn(6, 4, 3)
    weights = Weights({name: values.numpy() for name, values in original.state_dict().items()}, "model.pt")
    network = Network([nn.Identity()], cells=weights.cells())
    state = network.initial_state.expand(4, -1)
    for observations, expected in zip(episode, original(episode)[0], strict=True):
        features, state = network([observations], state, None)
        torch.testing.assert_close(features, expected)
    assert not weights.unused


@pytest.mark.parametrize(
    ("bounds", "steps", "expected"),
    [
        (None, [Affine(0.01, 3)], None),
        (None, [Tanh(), Affine([2, -1], 1)], [[-1, 0], [3, 2]]),
        (None, [Clip(0, np.inf)], [[0, 0], [np.inf, np.inf]]),
        ((np.array(-1), np.array([1, np.inf])), [Affine(-2)], [[-2, -np.inf], [2, 2]]),
    ],
)
def test_bounds_follow_the_steps_after_an_action(bounds, steps, expected):
    followed = Continuous(2, bounds=bounds).followed_by(steps).bounds
    assert (None if followed is None else np.stack(followed).tolist()) == expected
