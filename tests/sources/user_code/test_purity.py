"""Each way in which a forward pass defeats the tracer is named, and harmless look-alikes convert."""

import random
import runpy

import numpy as np
import pytest
import torch
from torch import nn

import bridge
from bridge.errors import UnsupportedError
from bridge.sources.user_code import check_policy
from tests.paths import CASES
from tests.policies import File, simple_policy


class Agent(nn.Module):
    def __init__(self, act):
        super().__init__()
        torch.manual_seed(0)
        self.actor, self.critic = (nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, n)) for n in (2, 1))
        self.act, self.last = act, torch.zeros(2)

    def forward(self, x):
        return self.act(self, x)


def convert(agent, tmp_path):
    return bridge.convert(agent, tmp_path / "m.onnx", source={"outputs": "actions"}, observations=[{"shape": [4]}])


def rare_branch(self, x):
    if x[0, 0] == 1:
        return torch.zeros(len(x), 2)
    return self.actor(x)


def smoothed(self, x):
    self.last = 0.5 * self.last + self.actor(x)[0]
    return self.actor(x) + self.last


def keeps_each_agent(self, x):
    self.last = self.last + self.actor(x)
    return self.last


def trains_inside(self, x):
    action = self.actor.train()(x)
    self.actor.eval()
    return action


@pytest.mark.parametrize(
    ("act", "code"),
    [
        (lambda self, x: self.actor(torch.tensor(np.array(x.tolist()), dtype=torch.float32)), "forward-numpy"),
        (lambda self, x: self.actor(torch.from_numpy(x)), "forward-numpy"),
        (lambda self, x: self.actor(x).numpy(), "forward-numpy"),
        (lambda self, x: self.actor(x) + 1e-6 * torch.randn(len(x), 2), "forward-noise"),
        (lambda self, x: self.actor(x) + np.random.normal(), "forward-noise"),
        (lambda self, x: self.actor(x) * (random.random() > 1e-9), "forward-noise"),
        (lambda self, x: (self.actor(x), self.actor.train())[0], "forward-train-mode"),
        (rare_branch, "forward-branches"),
    ],
)
def test_the_cause_and_the_part_to_export_are_named(tmp_path, act, code):
    with pytest.raises(UnsupportedError, match="set `submodule: actor`") as error:
        convert(Agent(act), tmp_path)
    assert error.value.code == code
    assert not (tmp_path / "m.onnx").exists()


@pytest.mark.parametrize(
    ("act", "code"),
    [
        (trains_inside, "forward-train-mode"),
        (smoothed, "forward-remembers"),
        (keeps_each_agent, "forward-remembers"),
        (lambda self, x: self.actor(x.view(1, 4)), "forward-fixed-batch"),
        (lambda self, x: self.actor(x).softmax(0), "forward-mixes-agents"),
        (lambda self, x: self.actor(x[:1]), "forward-mixes-agents"),
        (lambda self, x: self.actor(torch.ones(len(x), 4)), "forward-ignores-input"),
    ],
)
def test_other_impure_networks_are_named(tmp_path, act, code):
    with pytest.raises(UnsupportedError) as error:
        convert(Agent(act), tmp_path)
    assert error.value.code == code


def test_a_tutorial_agent_is_told_every_cause(tmp_path):
    agent = runpy.run_path(str(CASES / "torch_ddpg_noise/ddpg_agent.py"))["Agent"]((7,), 2)
    pattern = r"through numpy.*ddpg_agent.py, line \d+.*random numbers.*train mode.*`submodule: actor`"
    with pytest.raises(UnsupportedError, match=pattern):
        bridge.convert(agent, tmp_path / "m.onnx")


def checked(self, x):
    assert not x.isnan().any()
    if x.isinf().any():
        raise ValueError("infinite")
    if x.dim() == 1:
        x = x[None]
    return self.actor(torch.as_tensor(x, dtype=torch.float32).mul_(2)).squeeze(0)


def test_checks_and_branches_on_shape_are_no_fault(tmp_path):
    agent, x = Agent(checked).eval(), torch.randn(3, 4)
    got = File(convert(agent, tmp_path).output)(x)["continuous_actions"]
    np.testing.assert_allclose(got, agent.actor(2 * x).detach(), atol=1e-5)


def test_the_network_of_any_source_can_be_examined():
    policy = simple_policy(user_code=True)
    check_policy(policy)
    policy.network.trunk.register_forward_hook(lambda _, __, x: x / x.abs().max().item())
    with pytest.raises(UnsupportedError, match="through numpy or Python numbers"):
        check_policy(policy)
