"""An env's own transforms in front of the actor, against a rollout in that env."""

import gymnasium
import numpy as np
import pytest
import torch
from tensordict.nn import TensorDictSequential
from torch import nn
from torchrl import envs, modules

import bridge
from bridge.errors import UnsupportedError
from tests.policies import File


class Halved(envs.Transform):
    """It declares no keys."""

    def _call(self, data):
        return data.set("observation", data["observation"] / 2)

    forward = _call

    def _reset(self, _, data):
        return self._call(data)


def pendulum(*transforms):
    env = envs.TransformedEnv(envs.GymWrapper(gymnasium.make("Pendulum-v1")), envs.Compose(*transforms))
    env.set_seed(0)
    return env


def test_the_transforms_of_the_ppo_tutorial(tmp_path):
    torch.manual_seed(0)
    norm = envs.ObservationNorm(torch.randn(3).double(), torch.rand(3).double() + 0.5, in_keys=["observation"])
    env = pendulum(
        envs.RenameTransform(["observation"], ["raw"], create_copy=True),
        envs.DTypeCastTransform(torch.float32, torch.float64, in_keys=["observation"]),
        *(norm, envs.DoubleToFloat(), Halved(), envs.StepCounter(), envs.InitTracker(), envs.RewardSum()),
    )
    actor = modules.Actor(nn.Sequential(nn.Linear(3, 1), nn.Tanh()))
    with torch.no_grad():
        played = env.rollout(10, actor)
    file = File(bridge.convert(TensorDictSequential(env.transform, actor), tmp_path / "m.onnx").output)
    np.testing.assert_allclose(file(played["raw"])["continuous_actions"], played["action"], atol=1e-4)


def test_a_transform_of_the_action_is_not_dropped(tmp_path):
    env = pendulum(
        envs.ObservationNorm(0.0, 2.0, in_keys=["observation"], in_keys_inv=["action"], out_keys_inv=["action"])
    )
    with pytest.raises(UnsupportedError, match="changed the action"):
        bridge.convert(TensorDictSequential(env.transform, modules.Actor(nn.Linear(3, 1))), tmp_path / "m.onnx")
