"""RLlib's log-std limits and epsilons, each driven to where it decides the action, against RLlib's own play."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import bridge
from tests.sources.rllib import training
from tests.sources.rllib.playing import assert_plays
from tests.sources.rllib.training import box, play_and_save

# isort: split
from ray.rllib.connectors.env_to_module import MeanStdFilter

RAW = {"normalize_actions": False}
ACTOR = {"policy_model_config": {"fcnet_hiddens": [5]}}
# Algorithm, stack, model config, other settings.
GAUSSIANS = {
    "new sac": ("SAC", "new", {}, {}),
    "old sac": ("SAC", "old", {}, ACTOR),
    "new ppo": ("PPO", "new", {}, RAW),
    "new ppo with its own limit": ("PPO", "new", {"log_std_clip_param": 3.0}, RAW),
    "old ppo, which has no limit": ("PPO", "old", {}, RAW),
}


def change_weights(monkeypatch, change):
    """Pass each of the random weights that RLlib is given through `change(name, array)`."""
    scramble = training.scramble

    def changed(weights):
        return {name: np.asarray(change(name, x), x.dtype) for name, x in scramble(weights).items()}

    monkeypatch.setattr(training, "scramble", changed)


@pytest.mark.parametrize("name", GAUSSIANS)
def test_samples_spread_as_rllibs_do_past_both_limits_of_the_log_std(name, tmp_path, monkeypatch):
    def two_actions_at_the_extremes(name, array):
        if array.shape == (4,):
            return [0, 0, -25, 25]
        return 0 * array if array.shape[:1] == (4,) else array

    change_weights(monkeypatch, two_actions_at_the_extremes)
    algorithm, stack, model, settings = GAUSSIANS[name]
    episode = play_and_save(tmp_path / "saved", algorithm, stack, box(3), box(2, low=-1, high=1), model, **settings)
    result = bridge.convert(tmp_path / "saved", tmp_path / "model.onnx")
    theirs = episode["sampled continuous"]
    ours = bridge.Runner(result.output, seed=0).act([episode["obs "][[0] * len(theirs)]]).continuous
    # Near the middle, since tanh piles wide samples up at the bounds. A limit that is off by 0.3 fails this.
    lower_quartile = np.quantile(np.abs(theirs), 0.25, axis=0)
    np.testing.assert_allclose(np.mean(np.abs(ours) <= lower_quartile, axis=0), 0.25, atol=0.05)


class Faint(Box):
    """Values that vary by about as much as the filter's epsilon."""

    def sample(self):
        return super().sample() * np.float32(1e-6)


@pytest.mark.parametrize("stack", ["old", "new"])
def test_the_filters_epsilon_is_rllibs(stack, tmp_path):
    settings = {"observation_filter": "MeanStdFilter"} if stack == "old" else {"connectors": lambda: [MeanStdFilter()]}
    episode = play_and_save(tmp_path / "saved", "PPO", stack, Faint(-np.inf, np.inf, (3,)), box(2), **settings)
    assert_plays(tmp_path / "saved", episode, tmp_path)


def test_the_layer_norms_epsilon_is_rllibs(tmp_path, monkeypatch):
    change_weights(monkeypatch, lambda name, array: array * 0.02 if "encoder.net.mlp.0." in name else array)
    episode = play_and_save(tmp_path / "saved", "PPO", "new", box(3), box(2), {"fcnet_use_layernorm": True})
    assert_plays(tmp_path / "saved", episode, tmp_path)


def test_the_epsilon_of_parameter_noises_layer_norm_is_rllibs(tmp_path, monkeypatch):
    def faint_features(name, array):
        if "dueling_A_0" in name:
            return array * 0.01
        return array * 2 if "LayerNorm_A_0.weight" in name else array

    change_weights(monkeypatch, faint_features)
    settings = {"hiddens": [32], "exploration_config": {"type": "ParameterNoise", "initial_stddev": 1e-9}}
    episode = play_and_save(tmp_path / "saved", "DQN", "old", box(4), Discrete(64), **settings)
    assert_plays(tmp_path / "saved", episode, tmp_path)
