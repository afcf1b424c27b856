"""The scripts in docs/reference/wrappers.md run, and their models act as training did."""

import re

import numpy as np
import pytest
import torch

import bridge
from tests.paths import ROOT
from tests.sources.wrappers.games import codes, scrambled

CLEANRL, SB3, SAVE, RECORD = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs/reference/wrappers.md").read_text(), re.DOTALL
)


class Agent(torch.nn.Module):
    """Shaped as the agent of CleanRL's continuous PPO is: no forward(), and an action method that samples."""

    def __init__(self, envs):
        super().__init__()
        observations, actions = envs.single_observation_space.shape[0], envs.single_action_space.shape[0]
        self.critic = torch.nn.Linear(observations, 1)
        layers = torch.nn.Linear(observations, 8), torch.nn.Tanh(), torch.nn.Linear(8, actions)
        self.actor_mean = scrambled(torch.nn.Sequential(*layers))
        self.actor_logstd = torch.nn.Parameter(torch.zeros(1, actions))

    def get_action_and_value(self, x, action=None):
        normal = torch.distributions.Normal(self.actor_mean(x), self.actor_logstd.exp())
        action = normal.sample() if action is None else action
        return action, normal.log_prob(action).sum(1), normal.entropy().sum(1), self.critic(x)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_cleanrl():
    def train(agent, envs):
        envs.reset(seed=0)
        for _ in range(50):
            envs.step(np.ones((envs.num_envs, 1), np.float32))

    names = {"Agent": Agent, "train": train}
    exec(CLEANRL, names)
    assert (codes(names["result"]), names["result"].samples) == ([], True)

    envs, agent = names["envs"], names["agent"]
    envs.envs[0].env.set_wrapper_attr("update_running_mean", False)
    observation, game = envs.reset(seed=1)[0], envs.envs[0].unwrapped
    runner = bridge.Runner("Pendulum.onnx", deterministic=True)
    for _ in range(20):
        ours = runner.act([game._get_obs()[None]]).continuous
        observation = envs.step(agent.actor_mean(torch.tensor(observation)).detach().numpy())[0]
        assert ours.item() == pytest.approx(game.last_u, abs=1e-4)


def test_sb3_now_and_later():
    names = {}
    exec(
        SB3.replace("100_000", "16").replace('PPO("MlpPolicy", env', 'PPO("MlpPolicy", env, n_steps=16, batch_size=16'),
        names,
    )
    assert codes(names["result"]) == []
    exec(SAVE, names)
    exec(RECORD, names)
    assert (codes(names["result"]), names["result"].compared_with) == ([], ("module", "recording"))
