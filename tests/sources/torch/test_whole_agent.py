"""A part or a method is compared with the whole agent, and what it leaves out is named."""

import gc

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Categorical, Normal

from tests.sources.torch.networks import X, mlp
from tests.sources.torch.offers import offered, paste

LEFT_OUT = {"trunk-left-out", "ending-left-out"}


class Agent(nn.Module):
    def __init__(self, act, actor_reads=4):
        super().__init__()
        self.body, self.rays, self.square = nn.Linear(1, 2), nn.Linear(3, 2), nn.Linear(4, 4)
        self.wide, self.actor, self.critic = nn.Linear(4, 16), mlp(actor_reads, 3), mlp(4, 1)
        self.behavior, self.log = act, []

    def act(self, x):
        self.log.append(x)
        return self.behavior(self, x)

    def raw(self, x):
        return self.actor(x)


def joined(self, x):
    return self.actor(torch.cat([self.body(x[:, :1]), self.rays(x[:, 1:])], 1).relu())


@pytest.mark.parametrize(
    ("act", "reads", "outputs", "code", "left_out"),
    [
        (joined, 4, "actions", "trunk-left-out", "body, rays"),
        (lambda self, x: self.actor.forward(self.square(x)), 4, "actions", "trunk-left-out", "square"),
        (lambda self, x: self.actor(self.wide(x)), 16, "actions", "trunk-left-out", "wide"),
        (lambda self, x: self.actor(x / 10), 4, "actions", "trunk-left-out", "arithmetic"),
        (lambda self, x: self.actor(x * 2).argmax(1), 4, "q_values", "trunk-left-out", "arithmetic"),
        (lambda self, x: 2 * self.actor(x).tanh(), 4, "actions", "ending-left-out", "tanh, mul"),
        (lambda self, x: (self.actor(x).tanh(), self.actor(x)), 4, "actions", "ending-left-out", "tanh"),
        (lambda self, x: Categorical(logits=self.actor(x) / 3), 4, "logits", "ending-left-out", "div"),
        (lambda self, x: self.actor(x).argmin(1), 4, "q_values", "ending-left-out", "argmin"),
    ],
)
def test_what_a_part_leaves_out_is_named(convert, act, reads, outputs, code, left_out):
    file = convert(Agent(act, reads), submodule="actor", outputs=outputs)
    assert file.codes & LEFT_OUT == {code}
    assert f"Left out: {left_out}" in file.findings[code].message


def test_the_warning_offers_what_gives_the_agents_actions(convert):
    agent, keys = Agent(joined), {"submodule": "actor", "outputs": "actions"}
    file = paste(convert, agent, offered(convert(agent, **keys).findings["trunk-left-out"]), **keys)
    assert not file.codes & LEFT_OUT
    assert agent.log == []
    np.testing.assert_allclose(file(X)["continuous_actions"], agent.act(X).detach(), atol=1e-5)


def test_the_copy_of_an_agent_neither_copies_its_environment_nor_closes_it(convert):
    class Game(gymnasium.Env):
        def __deepcopy__(self, memo):
            events.append("copied")

    class Closing(Agent):
        def __del__(self):
            events.append("closed")

    events, agent = [], Closing(joined)
    agent.env = Game()
    assert "trunk-left-out" in convert(agent, submodule="actor", outputs="actions").codes
    gc.collect()
    assert events == []


def test_a_method_is_compared_too(convert):
    assert "ending-left-out" in convert(Agent(lambda s, x: s.raw(x).tanh()), method="raw", outputs="actions").codes
    assert not convert(Agent(lambda s, x: s.raw(x)), method="raw", outputs="actions").codes & LEFT_OUT


RESCALED = {"squash": "tanh", "bounds": "rescale", "profile": {"actions": {"low": -2, "high": 2}}}
NORMALIZED = {"normalizer": {"mean": 1, "std": 2, "epsilon": 0}}


@pytest.mark.parametrize(
    ("act", "keys"),
    [
        (lambda self, x: (self.critic(self.square(x)), self.actor(x))[::-1], {"outputs": "actions"}),
        (lambda self, x: Normal(self.actor(x), 1.0).sample(), {"outputs": "mean"}),
        (lambda self, x: 2 * Normal(self.actor(x), 1.0).rsample().tanh(), {"outputs": "mean", **RESCALED}),
        (lambda self, x: self.actor(x), {"outputs": "mean", **RESCALED}),
        (lambda self, x: self.actor((x - 1) / 2), {"outputs": "actions", **NORMALIZED}),
        (lambda self, x: self.actor(x), {"outputs": "actions", **NORMALIZED}),
        (lambda self, x: self.actor(x).softmax(-1), {"outputs": "logits"}),
        (lambda self, x: Categorical(logits=self.actor(x)).sample().item(), {"outputs": "logits"}),
        (lambda self, x: np.random.choice(3, p=self.actor(x).double().softmax(-1).ravel()), {"outputs": "logits"}),
        (lambda self, x: self.actor(torch.from_numpy(x)).numpy() + np.random.randn(3), {"outputs": "actions"}),
    ],
)
def test_a_part_that_is_right_gains_no_warning_whatever_the_widths(convert, act, keys):
    file = convert(Agent(act), submodule="actor", **keys)
    assert not file.codes & LEFT_OUT
    assert any("as Agent.act does" in fact for fact in file.facts)


class DriftingNoise:
    """Ornstein-Uhlenbeck noise in the middle of training. Many tutorials feed it uniform draws, which bias it."""

    def __init__(self, pull, draw):
        self.state, self.pull, self.draw = np.full(3, 0.3), pull, draw

    def __call__(self, action):
        self.state += self.pull * (self.draw(3) - self.state)
        return action + torch.tensor(self.state)


def from_generator(scale):
    generator = np.random.default_rng(0)
    return lambda action: action + torch.tensor(generator.normal(0, scale, 3))


def explores_or_adds(action):
    return torch.rand(3) if np.random.rand() < 0.1 else action + torch.rand(3) - 0.5


NOISES = {
    "uniform factor": lambda: lambda action: action * np.random.uniform(0.9, 1.1),
    "torch generator": lambda: lambda action: action + torch.rand(3, generator=torch.Generator()) - 0.5,
    "numpy generator": lambda: from_generator(0.1),
    "fast drift": lambda: DriftingNoise(0.15, lambda size: np.random.rand(size)),
    "slow drift": lambda: DriftingNoise(0.002, lambda size: np.random.randn(size)),
    "epsilon too": lambda: explores_or_adds,
}


def with_actor(act, *layers):
    agent = Agent(act)
    agent.actor = nn.Sequential(*layers)
    return agent


@pytest.mark.parametrize("noise", NOISES)
def test_noise_that_stays_is_neither_a_difference_nor_a_proof(convert, noise):
    add_noise = NOISES[noise]()
    agent = with_actor(lambda self, x: add_noise(self.actor(x)).clamp(-1, 1), nn.Linear(4, 3), nn.Tanh())
    file = convert(agent, submodule="actor", outputs="actions")
    assert not file.codes & LEFT_OUT
    assert not any("Agent.act" in fact for fact in file.facts)


@pytest.mark.parametrize("noise", ["torch generator", "numpy generator", "fast drift"])
def test_an_ending_is_seen_through_noise_that_stays(convert, noise):
    add_noise = NOISES[noise]()
    agent = with_actor(lambda self, x: add_noise(self.actor(x).tanh()), nn.Linear(4, 3))
    assert "Left out: tanh" in convert(agent, submodule="actor", outputs="actions").findings["ending-left-out"].message


@pytest.mark.parametrize(
    ("act", "keys", "warned"),
    [
        (lambda self, x: 2 * self.actor(x).tanh() + torch.rand(3), {"squash": "tanh"}, True),
        (lambda self, x: 2 * self.actor(x).tanh() + torch.rand(3), RESCALED, False),
        (lambda self, x: ((self.actor(x) + torch.rand(3)).tanh(), self.actor(x)), {}, True),
        (lambda self, x: (self.actor(x) / 2, torch.rand(1)), {}, True),
        (lambda self, x: self.actor(x) + torch.rand(3), NORMALIZED, False),
    ],
)
def test_a_noisy_agent_is_compared_with_what_the_profile_adds(convert, act, keys, warned):
    file = convert(Agent(act), submodule="actor", outputs="actions", **keys)
    assert file.codes & LEFT_OUT == ({"ending-left-out"} if warned else set())


@pytest.mark.parametrize(("white", "warned"), [(1, False), (255, True)])
def test_an_agents_own_pixel_scaling_may_be_left_to_unity(convert, white, warned):
    agent = Agent(lambda self, x: self.actor(x / 255))
    agent.actor = nn.Sequential(nn.Conv2d(3, 2, 3), nn.Flatten(), nn.Linear(8, 3))
    profile = {"observations": [{"shape": [3, 4, 4], "range": [0, white]}]}
    assert ("trunk-left-out" in convert(agent, profile, submodule="actor", outputs="actions").codes) == warned


class Masking(nn.Module):
    def __init__(self, apply_mask):
        super().__init__()
        self.net, self.apply_mask = mlp(4, 5), apply_mask

    def forward(self, x, mask):
        return self.apply_mask(self.net(x) * 4, mask)


def first_branch_only(y, forbidden):
    return torch.cat([y[:, :3].masked_fill(forbidden[:, :3], -1e9), y[:, 3:]], 1)


@pytest.mark.parametrize("true_forbids", [False, True])
@pytest.mark.parametrize(
    ("apply_mask", "outputs"),
    [
        (first_branch_only, "logits"),
        (lambda y, forbidden: y.masked_fill(forbidden, -torch.inf), "q_values"),
        (lambda y, forbidden: y - 1e9 * forbidden, "logits"),
        (lambda y, forbidden: y - 1e5 * forbidden, "logits"),
        (lambda y, forbidden: [Categorical(logits=z) for z in y.masked_fill(forbidden, -torch.inf).split(3, 1)], None),
    ],
)
def test_a_mask_is_passed_the_way_round_that_the_network_reads_it(convert, apply_mask, outputs, true_forbids):
    net = Masking(apply_mask if true_forbids else lambda y, allowed: apply_mask(y, ~allowed))
    file = convert(net, {"actions": {"branches": [3, 2]}}, inputs=["observation", "mask"], outputs=outputs)
    allowed = torch.cat([torch.rand(40, 3).argsort() > 0, torch.ones(40, 2, dtype=torch.bool)], 1)
    theirs = [scores.argmax(1) for scores in net.net(X).masked_fill(~allowed, -torch.inf).split(3, 1)]
    assert (file(X, action_masks=allowed)["deterministic_discrete_actions"] == torch.stack(theirs, 1).numpy()).all()
    assert any("True in its mask" in fact for fact in file.facts) == true_forbids


def test_a_clip_that_only_large_values_reach_is_seen(convert):
    keys = {"submodule": "actor", "outputs": "actions"}
    clips_input = Agent(lambda self, x: self.actor(x.clamp(-10, 10)))
    assert convert(clips_input, **keys).codes & LEFT_OUT == {"trunk-left-out"}
    assert not convert(clips_input, normalizer={"mean": 1, "std": 2, "clip": 10}, **keys).codes & LEFT_OUT
    assert not convert(clips_input, {"observations": [{"shape": [4], "low": -9, "high": 9}]}, **keys).codes & LEFT_OUT

    clips_output = Agent(lambda self, x: self.actor(x).clamp(-5, 5))
    clips_output.actor = nn.Linear(4, 3)
    assert convert(clips_output, **keys).codes & LEFT_OUT == {"ending-left-out"}
    assert not convert(clips_output, {"actions": {"low": -5, "high": 5}}, bounds="clip", **keys).codes & LEFT_OUT
