"""Statistics that are lost, stale, or beside the file that a link leads to."""

import os
import time

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import bridge
from bridge.errors import MissingKeyError
from tests.sources.sb3.training import (
    BOUNDED,
    EPISODE,
    VECTOR,
    Game,
    assert_same,
    codes,
    environment,
    make,
    normalized,
    read,
    save,
    used,
)


class Shifted(Game):
    """Unbounded observations around `mean`. With `start`, an episode begins around that instead."""

    def __init__(self, mean, std, start=None, seed=0):
        super().__init__(VECTOR, BOUNDED, seed)
        self.mean, self.std, self.start = mean, std, start

    def draw(self, space):
        mean, std = (0, self.start) if self.start is not None and self.steps == 0 else (self.mean, self.std)
        return self.random.normal(mean, std, 4).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return super().reset()


def shifted(*args, **kwargs):
    return DummyVecEnv([lambda: Shifted(*args, **kwargs)])


def checkpointed(algorithm, env, folder, *, statistics):
    model = make(algorithm, env)
    model.set_logger(Logger(None, []))
    model.learn(16, CheckpointCallback(8 // env.num_envs, folder, "run", save_vecnormalize=statistics))
    return model, folder / "run_16_steps.zip"


@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_a_link_finds_the_statistics_beside_its_target(algorithm, tmp_path):
    (tmp_path / "run7").mkdir()
    model = normalized(algorithm)
    save(model, tmp_path / "run7/model.zip", tmp_path / "run7/vecnormalize.pkl")
    normalized(algorithm, seed=1).get_vec_normalize_env().save(tmp_path / "vecnormalize.pkl")
    (tmp_path / "latest.zip").symlink_to("run7/model.zip")
    (tmp_path / "again.zip").symlink_to(tmp_path / "latest.zip")
    for link in ("latest.zip", "again.zip"):
        result = bridge.convert(tmp_path / link, tmp_path / "model.onnx")
        assert_same(model, result)
        assert codes(result) == {"vecnormalize-found"}


def test_a_link_into_a_cache_finds_the_statistics_beside_itself(tmp_path):
    (tmp_path / "blobs").mkdir()
    save(normalized("SAC"), tmp_path / "blobs/1f.bin", tmp_path / "blobs/2e.bin")
    (tmp_path / "model.zip").symlink_to("blobs/1f.bin")
    (tmp_path / "vecnormalize.pkl").symlink_to("blobs/2e.bin")
    assert codes(read(tmp_path / "model.zip")) == {"vecnormalize-found"}


def test_a_link_keeps_its_targets_step_and_zoo_run(tmp_path):
    run = tmp_path / "run"
    _, path = checkpointed("SAC", VecNormalize(environment(VECTOR, BOUNDED)), run, statistics=True)
    (run / "Walker-v1").mkdir()
    (run / "Walker-v1/config.yml").write_text(
        "!!python/object/apply:collections.OrderedDict\n- - - env_wrapper\n    - wrappers.Delay\n"
    )
    (tmp_path / "best.zip").symlink_to(path)
    policy = read(tmp_path / "best.zip")
    assert "run_vecnormalize_16_steps" in used(policy)
    assert codes(policy) == {"vecnormalize-found", "env-wrappers"}


@pytest.mark.parametrize(("mean", "std"), [(300, 20), (-40, 1), (0.001, 0.002)])
def test_lost_statistics_of_an_unbounded_space_are_suspected(mean, std, tmp_path):
    model = make("TD3", VecNormalize(shifted(mean, std)), learn=203)
    assert codes(read(save(model, tmp_path / "model.zip"))) == {"vecnormalize-suspected"}
    assert not codes(read(tmp_path / "model.zip", normalizer={"mean": mean, "std": std}))


@pytest.mark.parametrize(("mean", "std", "start"), [(300, 20, None), (0, 1, None), (30, 5, 0.1), (7, 0.5, 1)])
def test_a_model_without_statistics_is_not_suspected_even_as_an_episode_ends(mean, std, start, tmp_path):
    model = make("TD3", shifted(mean, std, start), learn=4 * EPISODE)
    assert codes(read(save(model, tmp_path / "model.zip"))) == {"vecnormalize-unrecorded"}


@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_an_earlier_runs_step_file_is_not_baked_into_a_model_without_one(algorithm, tmp_path):
    checkpointed(algorithm, VecNormalize(shifted(50, 5)), tmp_path, statistics=True)
    _, path = checkpointed(algorithm, shifted(50, 5), tmp_path, statistics=True)
    policy = read(path)
    assert (used(policy), codes(policy)) == ("", {"vecnormalize-unused"})
    assert not codes(read(path, vecnormalize="none"))


@pytest.mark.parametrize("wrap", [VecNormalize, lambda env: env])
def test_a_step_file_that_an_off_policy_model_contradicts_is_asked_about(wrap, tmp_path):
    checkpointed("SAC", VecNormalize(shifted(1, 2)), tmp_path, statistics=True)
    _, path = checkpointed("SAC", wrap(shifted(1, 2, seed=1)), tmp_path, statistics=False)
    with pytest.raises(MissingKeyError, match="earlier run"):
        read(path)
    named = read(path, vecnormalize=tmp_path / "run_vecnormalize_16_steps.pkl")
    assert codes(named) == {"vecnormalize-unconfirmed"}


def test_a_step_file_from_before_an_on_policy_run_is_warned_of(tmp_path):
    _, path = checkpointed("PPO", VecNormalize(shifted(1, 2)), tmp_path, statistics=True)
    yesterday = (time.time() - 86_400,) * 2
    os.utime(tmp_path / "run_vecnormalize_16_steps.pkl", yesterday)
    assert codes(read(path)) == {"vecnormalize-found", "vecnormalize-unconfirmed"}
    os.utime(path, yesterday)  # As after unpacking in another time zone.
    assert codes(read(path)) == {"vecnormalize-found"}


@pytest.mark.parametrize(
    "env",
    [
        lambda: VecNormalize(shifted(3000, 0.5), clip_obs=1.0, epsilon=0.1),
        lambda: VecNormalize(shifted(3000, 0.5)),
        lambda: VecNormalize(shifted(1, 2), training=False),
        lambda: VecNormalize(DummyVecEnv([lambda seed=seed: Shifted(5, 2, seed=seed) for seed in range(4)])),
        lambda: VecNormalize(VecFrameStack(shifted(1, 2), 2)),
        lambda: VecNormalize(environment(Dict(a=VECTOR, b=Box(20, 30, (2,))), BOUNDED), norm_obs_keys=["a"]),
    ],
)
def test_an_off_policy_models_own_step_file_raises_no_doubt(env, tmp_path):
    checkpointed("SAC", env(), tmp_path, statistics=True)
    for steps in (8, 16):
        assert codes(read(tmp_path / f"run_{steps}_steps.zip")) == {"vecnormalize-found"}
