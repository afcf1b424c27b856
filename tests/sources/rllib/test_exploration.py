"""The old stack's `exploration_config`, against the actions that RLlib drew while it explored."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete

import bridge
from tests.sources.rllib.playing import assert_plays, codes
from tests.sources.rllib.training import BOUNDED, box, play_and_save

# isort: split
from ray.rllib.utils.exploration import SoftQ, StochasticSampling

SOFT = {"type": "SoftQ", "temperature": 0.2}
WARM = {"categorical_distribution_temperature": 3.0}
# Algorithm, exploration_config, other settings.
SAMPLING = {
    "soft q": ("PPO", SOFT, {}),
    "by its class": ("PPO", {"type": SoftQ, "temperature": 4.0}, {}),
    "inside curiosity": ("PPO", {"type": "Curiosity", "feature_dim": 4, "sub_exploration": SOFT}, {}),
    "dqn with soft q": ("DQN", SOFT, WARM),
    "dqn that samples": ("DQN", {"type": "StochasticSampling"}, WARM),
}


@pytest.mark.parametrize("name", SAMPLING)
def test_samples_follow_the_exploration_of_training(name, tmp_path):
    algorithm, exploration, settings = SAMPLING[name]
    arguments = algorithm, "old", box(4), Discrete(5)
    episode = play_and_save(tmp_path / "saved", *arguments, explores=True, exploration_config=exploration, **settings)
    assert codes(assert_plays(tmp_path / "saved", episode, tmp_path)) == []


@pytest.mark.parametrize(("kind", "acted"), [("EpsilonGreedy", Discrete(5)), ("GaussianNoise", BOUNDED)])
def test_noise_on_the_greedy_action_is_left_out_and_named(kind, acted, tmp_path):
    episode = play_and_save(tmp_path / "saved", "PPO", "old", box(4), acted, exploration_config={"type": kind})
    result = bridge.convert(tmp_path / "saved", tmp_path / "model.onnx")
    assert codes(result) == ["exploration-left-out"] and kind in result.findings[0].message
    sampled = bridge.Runner(result.output, seed=0).act([episode["obs "]])
    np.testing.assert_allclose(np.hstack(list(sampled)), np.hstack([episode["continuous"], episode["discrete"]]), 1e-4)
    assert codes(bridge.convert(tmp_path / "saved", tmp_path / "model.onnx", deterministic=True)) == []


class Curious(StochasticSampling):
    pass


def test_the_users_own_exploration_is_named(tmp_path):
    episode = play_and_save(tmp_path / "saved", "PPO", "old", box(4), BOUNDED, exploration_config={"type": Curious})
    assert codes(assert_plays(tmp_path / "saved", episode, tmp_path)) == ["exploration-left-out"]
