"""Agents as CleanRL and tutorials write them, against their own methods."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Categorical, Normal

from bridge.errors import InputError, MissingKeyError
from tests.sources.torch.networks import X

DRAWN = {"method": "get_action_and_value", "outputs": ["distribution", "ignore", "ignore"]}


class Agent(nn.Module):
    """A trunk, a head, and only a method that samples."""

    def __init__(self, kind, after=lambda action: action):
        super().__init__()
        self.network, self.actor, self.kind, self.after = nn.Linear(4, 8), nn.Linear(8, 3), kind, after

    def get_action_and_value(self, x, action=None):
        distribution = self.kind(self.actor(self.network(x)))
        if action is None:
            action = distribution.sample()
        return self.after(action), distribution.log_prob(action), distribution.entropy()


def normal(y):
    return Normal(y, torch.tensor([0.2, 0.5, 1.0]))


@pytest.mark.parametrize("kind", [normal, lambda y: Categorical(logits=3 * y), lambda y: Categorical(y.softmax(1))])
def test_a_returned_draw_stands_for_its_distribution(convert, kind):
    agent, x = Agent(kind, torch.Tensor.detach), X[[0] * 20000]
    with pytest.raises(MissingKeyError, match="method: get_action_and_value"):
        convert(agent)
    before = torch.get_rng_state()
    file, name = convert(agent, **DRAWN), "continuous_actions" if kind is normal else "discrete_actions"
    assert torch.equal(before, torch.get_rng_state())
    greedy = kind(agent.actor(agent.network(X))).mode.detach().reshape(40, -1)
    np.testing.assert_allclose(file(X)[f"deterministic_{name}"], greedy, atol=1e-4)
    ours, theirs = file(x)[name], agent.get_action_and_value(x)[0].reshape(len(x), -1).double().numpy()
    np.testing.assert_allclose([ours.mean(0), ours.std(0)], [theirs.mean(0), theirs.std(0)], atol=0.04)


@pytest.mark.parametrize(
    "after",
    [
        torch.tanh,
        lambda action: action.clamp_(-99, 99),
        lambda action: (action[:, 0].mul_(2), action)[1],
        lambda action: (action.data.mul_(2), action)[1],
        lambda action: Normal(action, 1.0).sample(),
    ],
)
def test_a_draw_that_is_changed_or_drawn_around_is_refused(convert, after):
    with pytest.raises(InputError, match=r"with no change|draws random numbers"):
        convert(Agent(normal, after), **DRAWN)


def test_a_draw_called_actions_is_told_its_word(convert):
    with pytest.raises(InputError, match=r"`outputs: \[distribution, ignore, ignore\]`"):
        convert(Agent(normal), method="get_action_and_value", outputs=["actions", "ignore", "ignore"])


def test_a_recurrent_agent_that_samples(convert):
    class Remembering(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.actor = nn.LSTM(4, 5), nn.Linear(5, 3)

        def forward(self, x, state, done):
            hidden, state = self.lstm(x[None], tuple((1 - done).view(1, -1, 1) * part for part in state))
            self.last = Categorical(logits=9 * self.actor(hidden[0]))
            action = self.last.sample()
            return action, self.last.log_prob(action), state

    agent, state, memory = Remembering(), (torch.zeros(1, 10, 5),) * 2, {}
    keys = {"inputs": ["observation", "state", "zeros"], "state": [[1, "batch", 5]] * 2}
    file = convert(agent, **keys, outputs=["distribution", "ignore", "state"])
    for x in X.reshape(4, 10, 4):
        state, got = agent(x, state, torch.zeros(10))[2], file(x, **memory)
        assert (got["deterministic_discrete_actions"][:, 0] == agent.last.mode.numpy()).all()
        memory = {"recurrent_in": got["recurrent_out"]}


def test_a_saved_action_scale_is_not_forgotten(convert):
    net = nn.Linear(4, 2)
    net.register_buffer("action_scale", torch.tensor([2.0, 0.5]))
    net.register_buffer("action_bias", torch.tensor([1.0, 0.0]))
    with pytest.raises(MissingKeyError, match=r"low: \[-1, -0.5\]\s+high: \[3, 0.5\]"):
        convert(net, outputs="mean", squash="tanh")
    file = convert(
        net, {"actions": {"low": [-1, -0.5], "high": [3, 0.5]}}, outputs="mean", squash="tanh", bounds="rescale"
    )
    theirs = net(X).tanh() * net.action_scale + net.action_bias
    np.testing.assert_allclose(file(X)["continuous_actions"], theirs.detach(), atol=1e-4)


@pytest.mark.parametrize(("last", "doubted"), [(nn.Softmax(1), True), (nn.LogSoftmax(1), False), (nn.Sigmoid(), False)])
def test_probabilities_called_logits_are_doubted(convert, last, doubted):
    assert ("logits-doubted" in convert(nn.Sequential(nn.Linear(4, 3), last), outputs="logits").codes) == doubted


def test_one_probability_is_no_choice(convert):
    with pytest.raises(InputError, match="leaves one action"):
        convert(nn.Sequential(nn.Linear(4, 1), nn.Sigmoid()), outputs="probs")


def test_indices_reach_an_embedding(convert):
    net, x = (
        nn.Sequential(nn.Embedding(7, 3), nn.Flatten(), nn.Linear(6, 2)),
        torch.cartesian_prod(*[torch.arange(7)] * 2),
    )
    for sensors in (None, [{"shape": [2]}], [{"shape": [2], "categories": [7, 7]}]):
        with pytest.raises(InputError, match="index_inputs"):
            convert(net, sensors and {"observations": sensors}, outputs="actions")
    file = convert(net, {"observations": sensors}, outputs="actions", index_inputs=True)
    np.testing.assert_allclose(file(x)["continuous_actions"], net(x).detach(), atol=1e-4)
    with pytest.raises(InputError, match="cannot be joined"):
        convert(net, {"observations": [*sensors, {"shape": [3]}]}, outputs="actions", index_inputs=True)
