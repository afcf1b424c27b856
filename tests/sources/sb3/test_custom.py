"""Custom extractors and policy classes, from files and alive."""

from collections import OrderedDict

import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn

import bridge
from bridge.errors import CheckError, InputError, MissingKeyError, UnsupportedError
from tests.sources.sb3 import own_classes
from tests.sources.sb3.own_classes import CoolerPolicy, Joined, ResidualPolicy
from tests.sources.sb3.training import (
    BOUNDED,
    CLIPPED,
    VECTOR,
    assert_same,
    codes,
    converted,
    environment,
    make,
    state_of,
)

EXTRACTOR = {"features_extractor_class": Joined, "features_extractor_kwargs": {"gain": 2.0, "activation": nn.ELU}}


def factory(name):
    return {"factory": f"{own_classes.__file__}:{name}"}


@pytest.mark.parametrize(
    ("algorithm", "observations", "actions"),
    [
        ("RecurrentPPO", VECTOR, CLIPPED),
        ("SAC", Dict(OrderedDict(z=VECTOR, mode=Discrete(3), a=VECTOR)), BOUNDED),
        ("DQN", VECTOR, Discrete(7)),
    ],
)
def test_an_extractor_is_built_from_the_saved_arguments(algorithm, observations, actions, tmp_path):
    model = make(algorithm, environment(observations, actions), **EXTRACTOR)
    with pytest.raises(MissingKeyError, match=r"factory: .*own_classes\.py:Joined"):
        converted(model, tmp_path)
    assert_same(model, converted(model, tmp_path, source=factory("Joined")))
    assert_same(model, bridge.convert(model, tmp_path / "live.onnx"))


def test_a_class_saved_as_code_is_named_and_not_run(tmp_path):
    class InScript(Joined):
        pass

    model = make("PPO", environment(), features_extractor_class=InScript)
    with pytest.raises(MissingKeyError, match=r"train\.py:InScript"):
        converted(model, tmp_path)
    with pytest.raises(InputError, match=r"another shape: layers\.0\.weight"):
        converted(model, tmp_path, source=factory("Joined") | {"kwargs": {"features_dim": 5}})


def test_a_factory_for_a_stock_model_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"nothing for source\.factory"):
        converted(make("PPO", environment()), tmp_path, source=factory("Joined"))


def test_a_policy_class_is_taken_the_same_way(tmp_path):
    model = make("PPO", VecNormalize(environment()), ResidualPolicy, learn=8, **EXTRACTOR)
    model.get_vec_normalize_env().save(tmp_path / "vecnormalize.pkl")
    with pytest.raises(MissingKeyError, match=r"policy class .*ResidualPolicy"):
        converted(model, tmp_path)
    assert_same(model, converted(model, tmp_path, source=factory("ResidualPolicy")))
    assert_same(model, bridge.convert(model, tmp_path / "live.onnx"))


def test_a_policy_that_changes_its_distribution_is_refused(tmp_path):
    with pytest.raises(UnsupportedError, match="CoolerPolicy overrides _get_action_dist_from_latent"):
        bridge.convert(make("PPO", environment(), CoolerPolicy), tmp_path / "live.onnx")


@pytest.mark.parametrize("algorithm", ["PPO", "CrossQ"])
def test_a_live_model_is_left_as_it_was(algorithm, tmp_path):
    env = VecNormalize(VecFrameStack(environment(VECTOR, BOUNDED), 2))
    model = make(algorithm, env, learn=8, use_sde=True, **EXTRACTOR)
    model.policy.set_training_mode(True)
    model.policy(torch.ones(3, 8))  # Leaves tensors with a gradient behind, as training does.
    before = state_of(model), env.obs_rms.count, env.stacked_obs.stacked_obs.tolist()
    result = bridge.convert(model, tmp_path / "live.onnx")
    assert (state_of(model), env.obs_rms.count, env.stacked_obs.stacked_obs.tolist()) == before
    assert_same(model, result)


def test_a_live_model_is_checked_against_its_own_predict(tmp_path):
    class Doubling(PPO):
        def predict(self, *args, **kwargs):
            action, state = super().predict(*args, **kwargs)
            return 2 * action, state

    with pytest.raises(CheckError):
        bridge.convert(Doubling("MlpPolicy", environment(), seed=0), tmp_path / "live.onnx")
    assert not (tmp_path / "live.onnx").exists()


def test_a_loaded_model_without_its_environment_needs_its_statistics(tmp_path):
    model = make("PPO", VecNormalize(environment()), learn=8)
    model.save(tmp_path / "model.zip")
    model.get_vec_normalize_env().save(tmp_path / "stats.pkl")
    loaded = PPO.load(tmp_path / "model.zip")
    with pytest.raises(MissingKeyError, match="vecnormalize"):
        bridge.convert(loaded, tmp_path / "live.onnx")
    assert_same(model, bridge.convert(loaded, tmp_path / "live.onnx", source={"vecnormalize": tmp_path / "stats.pkl"}))


def test_frames_stacked_along_an_images_width_convert_but_not_as_frame_stack(tmp_path):
    model = make("PPO", VecFrameStack(environment(Box(0, 1, (1, 5, 5))), 2))
    assert bridge.convert(model, tmp_path / "live.onnx").behavior.sensors[0].shape == (1, 5, 5)
    with pytest.raises(UnsupportedError, match="not its channels"):
        bridge.convert(model, tmp_path / "live.onnx", source={"frame_stack": 2})


def test_arguments_for_a_live_model_are_warned_of():
    model = make("PPO", environment())
    assert "arguments-unused" not in codes(bridge.build(model).policy)
    policy = bridge.build(model, source={"kwargs": {"gain": 3}}).policy
    (message,) = [finding.message for finding in policy.findings if finding.code == "arguments-unused"]
    assert "source.kwargs" in message
