"""Every line that is offered gives the agent's own actions once it is pasted, or has a blank."""

import random

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Categorical, Normal

from bridge.errors import InputError, MissingKeyError, UnsupportedError
from tests.sources.torch import networks
from tests.sources.torch.networks import Recurrent, X, mlp
from tests.sources.torch.offers import filled, offered, paste


class Agent(nn.Module):
    def __init__(self, act):
        super().__init__()
        self.critic, self.target, self.net, self.behavior = mlp(4, 2), mlp(), mlp(), act

    def forward(self, x):
        return self.behavior(self, x)


def scaled(self, x):
    return 2 * self.net(x).tanh()


def refusal(convert, agent, kind=UnsupportedError, **source):
    with pytest.raises(kind) as error:
        convert(agent, **source)
    return error.value


@pytest.mark.parametrize(
    "noise",
    [
        lambda action: action + 0.1 * torch.randn_like(action),
        lambda action: action + torch.randn(action.shape),
        lambda action: torch.normal(action, 0.3),
        lambda action: action + torch.empty(2).normal_(0, 0.3),
        lambda action: action + torch.tensor(np.random.normal(0, 0.1, 2)).float(),
        lambda action: action * (1 + random.gauss(0, 1)),
        lambda action: torch.rand(action.shape) if random.random() < 0.1 else action,
    ],
)
def test_a_noisy_agent_is_offered_itself_without_noise_and_not_its_bare_network(convert, noise):
    agent = Agent(lambda self, x: noise(scaled(self, x)))
    lines = offered(refusal(convert, agent, outputs="actions"))
    assert lines == {"source": {"zero_noise": True}}
    file = paste(convert, agent, lines, outputs="actions")
    np.testing.assert_allclose(file(X)["continuous_actions"], scaled(agent, X).detach(), atol=1e-5)


@pytest.mark.parametrize(
    "noise", [torch.rand_like, lambda action: torch.tensor(np.random.default_rng().normal(size=2)).float()]
)
def test_noise_that_has_no_zero_gets_no_line(convert, noise):
    agent = Agent(lambda self, x: scaled(self, x) + noise(self.net(x)))
    assert offered(refusal(convert, agent, outputs="actions")) == {"source": {}}
    assert refusal(convert, agent, outputs="actions", zero_noise=True).code in ("forward-noise", "forward-remembers")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: torch.tensor([x], dtype=torch.float32),
        lambda x: torch.FloatTensor([x]),
        lambda x: torch.from_numpy(x).float(),
        lambda x: torch.tensor(np.array([x])),
    ],
)
@pytest.mark.filterwarnings("ignore:Creating a tensor from a list")
def test_an_agent_that_takes_an_array_is_offered_the_part_that_acts(convert, wrap):
    agent = Agent(lambda self, x: self.net(wrap(x)) + torch.tensor(np.random.normal(size=2)))
    error = refusal(convert, agent, profile={"observations": [{"shape": [4]}]}, outputs="actions")
    assert (error.code, offered(error)) == ("forward-numpy", {"source": {"submodule": "net"}})


def test_a_part_that_acts_otherwise_is_not_offered(convert):
    agent = Agent(lambda self, x: scaled(self, torch.from_numpy(x)))
    error = refusal(convert, agent, profile={"observations": [{"shape": [4]}]}, outputs="actions")
    assert offered(error) == {"source": {}}


def test_a_critic_is_not_taken_for_an_actor_with_one_action(convert):
    agent = Agent(lambda self, x: (self.net(torch.from_numpy(x)).tanh(), self.target(torch.from_numpy(x))))
    agent.net, agent.target = mlp(4, 1), mlp(4, 1)
    error = refusal(convert, agent, profile={"observations": [{"shape": [4]}]}, outputs=["actions", "ignore"])
    assert offered(error) == {"source": {}}
    assert not any("acts as" in fact for fact in convert(agent, submodule="target", outputs="actions").facts)


def test_a_forward_that_only_raises_counts_as_none(convert):
    class Placeholder(networks.DiscretePpo):
        def forward(self):
            raise NotImplementedError

    lines = offered(refusal(convert, Placeholder(networks.spaces("Discrete")), MissingKeyError))
    assert lines["source"]["method"] == "get_action_and_value"


def test_cleanrls_sac_is_asked_once_and_keeps_its_forward_pass(convert, tmp_path):
    space = gymnasium.spaces.Box(-2, 2, (2,))
    actor, path = networks.SacActor(gymnasium.spaces.Box(-9, 9, (4,)), space), tmp_path / "actor.pt"
    torch.save(actor.state_dict(), path)
    keys = {"factory": f"{networks.__file__}:SacActor"}
    file = paste(convert, path, filled(offered(refusal(convert, path, MissingKeyError, **keys)), "none"), **keys)
    torch.manual_seed(1)
    theirs = actor.get_action(X)[0].detach()
    torch.manual_seed(1)
    np.testing.assert_allclose(file(X, epsilon=torch.randn(40, 2))["continuous_actions"], theirs, atol=1e-4)
    assert not file.codes


def test_a_sample_is_offered_as_its_distribution(convert):
    agent = Agent(lambda self, x: Normal(scaled(self, x), 0.5).sample())
    file = paste(convert, agent, offered(refusal(convert, agent, outputs="actions")))
    got = file(X, epsilon=torch.ones(40, 2))["continuous_actions"]
    np.testing.assert_allclose(got, scaled(agent, X).detach() + 0.5, atol=1e-5)


def test_an_agent_that_is_no_module_is_offered_the_part_that_its_method_uses(convert, tmp_path):
    agent, path = networks.Learner(), tmp_path / "weights.pt"
    torch.save(agent.policy.state_dict(), path)
    keys = {"factory": f"{networks.__file__}:Learner"}
    lines = offered(refusal(convert, path, MissingKeyError, **keys))
    assert lines["source"]["submodule"] == "policy"
    file = paste(convert, path, filled(lines, "q_values", "none"), **keys)
    agent.epsilon = 0
    assert file(X)["discrete_actions"][:, 0].tolist() == [agent.select_action(x) for x in X.numpy()]
    assert not file.codes


def test_parts_that_nothing_can_tell_apart_leave_a_blank(convert):
    error = refusal(convert, nn.ModuleDict({"critic": mlp(), "actor": mlp()}), MissingKeyError)
    assert offered(error) == {"source": {"submodule": "...", "outputs": "..."}}


def test_a_recurrent_agent_is_asked_once(convert):
    agent = Recurrent()
    file = paste(convert, agent, offered(refusal(convert, agent, MissingKeyError)))
    state, memory = (torch.zeros(2, 5, 6),) * 2, {}
    for x in X.reshape(8, 5, 4):
        (distribution, _, state), got = agent(x, state, torch.zeros(5)), file(x, **memory)
        assert (got["deterministic_discrete_actions"][:, 0] == distribution.mode.numpy()).all()
        memory = {"recurrent_in": got["recurrent_out"]}


@pytest.mark.parametrize("name", ["ContinuousPpo", "DiscretePpo"])
def test_a_cleanrl_agent_is_asked_once_for_its_call_and_its_statistics(convert, tmp_path, name):
    agent, path = getattr(networks, name)(networks.spaces(name)), tmp_path / "agent.pt"
    torch.save(agent.state_dict(), path)
    np.savez(tmp_path / "obs_rms.npz", mean=np.ones(4), var=np.full(4, 4.0))
    keys = {"factory": f"{networks.__file__}:{name}"}
    lines = offered(refusal(convert, path, MissingKeyError, **keys))
    theirs = agent.distribution((X - 1) / 2).mode.detach()
    if name == "ContinuousPpo":
        lines, theirs = filled(lines, 1e-8, 10, -0.1, 0.1), theirs.clamp(-0.1, 0.1)
    else:
        lines = filled(lines, 1e-8, 10)
    outputs = paste(convert, path, lines, **keys)(X)
    ours = outputs.get("deterministic_continuous_actions", outputs.get("deterministic_discrete_actions"))
    np.testing.assert_allclose(ours.squeeze(), theirs, atol=1e-5)


def test_a_live_cleanrl_agent_with_its_environment_needs_no_keys(convert):
    agent = networks.ContinuousPpo(networks.spaces("Continuous"))
    env = gymnasium.Env()
    env.observation_space, env.action_space = (gymnasium.spaces.Box(-end, end, (n,)) for end, n in ((99, 4), (0.1, 2)))
    file = convert(agent, {"env": gymnasium.wrappers.ClipAction(env)})
    theirs = agent.distribution(X)
    got = file(X, epsilon=torch.full((40, 2), 0.05))["continuous_actions"]
    np.testing.assert_allclose(got, (theirs.loc + 0.05 * theirs.scale).clamp(-0.1, 0.1).detach(), atol=1e-5)


def test_a_class_that_cannot_be_built_yet_is_asked_for_all_that_shows(convert, tmp_path):
    torch.save(mlp().state_dict(), path := tmp_path / "agent.pt")
    lines = offered(refusal(convert, path, MissingKeyError, factory=f"{networks.__file__}:Sized"))
    assert lines["source"] == {"kwargs": {"width": "..."}, "method": "...", "outputs": "...", "normalizer": "..."}
    with pytest.raises(InputError, match=r"source\.kwargs\.width is still blank"):
        paste(convert, path, lines, factory=f"{networks.__file__}:Sized")


class Exporter(nn.Module):
    """It keeps its state in buffers, for one robot."""

    def __init__(self):
        super().__init__()
        self.memory, self.actor = nn.LSTM(4, 5), nn.Linear(5, 2)
        self.register_buffer("hidden", torch.zeros(1, 1, 5))
        self.register_buffer("cell", torch.zeros(1, 1, 5))

    def forward(self, x):
        out, (h, c) = self.memory(x.unsqueeze(0), (self.hidden, self.cell))
        self.hidden[:] = h
        self.cell[:] = c
        return self.actor(out.squeeze(0))


class KeepsTuple(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.actor, self.kept = nn.LSTMCell(4, 5), nn.Linear(5, 2), None

    def forward(self, x):
        self.kept = self.cell(x, self.kept)
        return self.actor(self.kept[0])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("make", [Exporter, KeepsTuple, lambda: torch.jit.script(Exporter())])
def test_state_that_a_module_keeps_itself_becomes_memory(convert, make):
    agent = make()
    lines = offered(refusal(convert, agent, outputs="actions"))
    file, memory = paste(convert, agent, lines, outputs="actions"), {}
    for x in X[:6, None]:
        got = file(x, **memory)
        with torch.no_grad():
            np.testing.assert_allclose(got["continuous_actions"], agent(x), atol=1e-5)
        memory = {"recurrent_in": got["recurrent_out"]}


class Dueling(nn.Module):
    def __init__(self, join):
        super().__init__()
        self.value, self.advantage, self.join = mlp(4, 1), mlp(4, 5), join

    def forward(self, x):
        return self.join(self.value(x), self.advantage(x))


@pytest.mark.parametrize(
    ("join", "outputs"),
    [
        (lambda v, a: v + a - a.mean(), "q_values"),
        (lambda v, a: v + (a - torch.max(a)), "q_values"),
        (lambda v, a: v + a - a.sum() / 5, "q_values"),
        (lambda v, a: (v + a - a.mean()).argmax(1), "indices"),
        (lambda v, a: Categorical(logits=a - a.max()), "distribution"),
    ],
)
def test_a_reduction_that_only_shifts_scores_is_taken_for_each_agent(convert, join, outputs):
    agent = Dueling(join)
    file = convert(agent, {"actions": {"branches": [5]}}, outputs=outputs)
    assert file(X)["deterministic_discrete_actions"][:, 0].tolist() == agent.advantage(X).argmax(1).tolist()


@pytest.mark.parametrize(
    ("join", "outputs"),
    [
        (lambda v, a: v + a - a.mean(), "actions"),
        (lambda v, a: v + a - a.mean(0), "q_values"),
        (lambda v, a: a / a.abs().max(), "logits"),
    ],
)
def test_any_other_use_of_the_batch_is_refused_with_its_line(convert, join, outputs):
    error = refusal(convert, Dueling(join), outputs=outputs)
    assert error.code == "forward-mixes-agents"
    assert f"test_advice.py, line {join.__code__.co_firstlineno})" in str(error)
