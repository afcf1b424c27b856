"""The wrapper in SB3's export guide, against `predict`."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, PPO, SAC

from bridge.errors import MissingKeyError
from tests.sources.onnx.playing import CHOSEN, GREEDY, assert_close, convert, export, normal

VECTOR = spaces.Box(-np.inf, np.inf, (5,))
BOUNDED = spaces.Box(np.float32([-1, 0]), np.float32([3, 0.5]))
BOUNDS = {"low": [-1, 0], "high": [3, 0.5]}


def exported(
    folder, algorithm, observation_space, action_space, policy="MlpPolicy", dynamo=False, greedy=True, **settings
):
    env = gymnasium.Env()
    env.observation_space, env.action_space = observation_space, action_space
    model = algorithm(policy, env, seed=0, **settings)
    for weight in model.policy.parameters():
        torch.nn.init.normal_(weight, 0, 1.5 / weight[0].numel() ** 0.5 if weight.ndim > 1 else 0.1)
    inputs, network = {"input": torch.zeros(1, *model.observation_space.shape)}, getattr(model, "actor", model.policy)
    path = export(folder / "m.onnx", lambda net, x: net(x, deterministic=greedy), [network], inputs, dynamo=dynamo)
    return path, lambda x: model.predict(x, deterministic=True)[0]


@pytest.mark.parametrize(
    ("algorithm", "options"), [(PPO, {}), (PPO, {"dynamo": True, "greedy": False}), (SAC, {}), (SAC, {"greedy": False})]
)
def test_ppo_clips_and_sac_rescales(algorithm, options, tmp_path):
    path, predict = exported(tmp_path, algorithm, VECTOR, BOUNDED, **options)
    assert {"bounds-unrecorded", "normalizer-unrecorded"} <= convert(path)[1]
    file, codes = convert(path, actions=BOUNDS)
    assert "bounds-assumed" in codes
    assert_close(file(x := normal(40, 5) * 2)[GREEDY], predict(x))


@pytest.mark.parametrize(
    ("algorithm", "space"), [(PPO, spaces.Discrete(4)), (PPO, spaces.MultiDiscrete([3, 2])), (DQN, spaces.Discrete(4))]
)
def test_choices_convert_from_the_path_and_obey_masks(algorithm, space, tmp_path):
    path, predict = exported(tmp_path, algorithm, VECTOR, space)
    file, codes = convert(path)
    assert "mask-fallback" not in codes
    assert file(x := normal(40, 5))[CHOSEN].tolist() == predict(x).reshape(40, -1).tolist()
    masks = np.ones((40, *file.shapes["action_masks"]))
    masks[:, 0] = 0
    assert set(file(x, action_masks=masks)[CHOSEN][:, 0]) > {1}


def test_switches_are_not_taken_for_continuous_actions(tmp_path):
    path, predict = exported(tmp_path, PPO, VECTOR, spaces.MultiBinary(3))
    with pytest.raises(MissingKeyError, match=r"branches: \[2, 2, 2\]"):
        convert(path)
    file, codes = convert(path, actions={"branches": [2, 2, 2]})
    assert "mask-fallback" in codes
    assert file(x := normal(40, 5))[CHOSEN].tolist() == predict(x).tolist()


def test_pixels_are_scaled_to_bytes(tmp_path):
    pixels = spaces.Box(0, 255, (36, 40, 3), np.uint8)
    small = {"features_extractor_kwargs": {"features_dim": 16}}
    path, predict = exported(tmp_path, PPO, pixels, BOUNDED, "CnnPolicy", policy_kwargs=small, n_steps=64)
    file, codes = convert(path, actions=BOUNDS)
    assert not codes & {"pixel-range-assumed", "layout-assumed"}
    x = np.random.default_rng(0).integers(0, 256, (4, 36, 40, 3), np.uint8)
    assert_close(file(x.transpose(0, 3, 1, 2) / 255)[GREEDY], predict(x))


def test_index_observation(tmp_path):
    path, predict = exported(tmp_path, PPO, spaces.Discrete(6), spaces.Discrete(4))
    assert convert(path)[0](np.arange(6)[:, None])[CHOSEN][:, 0].tolist() == predict(np.arange(6)).tolist()
