"""Finding the statistics that belong to a model, and baking them in."""

import shutil
from collections import OrderedDict

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import bridge
from bridge.errors import InputError, MissingKeyError
from tests.sources.sb3.own_classes import Joined
from tests.sources.sb3.training import (
    BOUNDED,
    EPISODE,
    PICTURE,
    VECTOR,
    assert_same,
    codes,
    converted,
    differences,
    environment,
    make,
    normalized,
    read,
    save,
    used,
)


@pytest.mark.parametrize("name", ["vec_normalize.pkl", "env.pickle", "norm_stats", "model/vecnormalize.pkl"])
def test_the_one_file_beside_the_zip_is_used_and_named(name, tmp_path):
    model = normalized(clip_obs=1.0, epsilon=0.1)
    save(model, tmp_path / "model.zip", tmp_path / name)
    result = converted(model, tmp_path)
    assert_same(model, result)
    assert codes(result) == {"vecnormalize-found"}
    assert str(tmp_path / name) in result.findings[0].message


def test_missing_statistics_are_an_error_unless_declared(tmp_path):
    path = save(normalized(), tmp_path / "model.zip")
    with pytest.raises(MissingKeyError, match="vecnormalize: "):
        read(path)
    assert codes(read(path, vecnormalize="none")) == codes(read(path, vecnormalize=False)) == {"vecnormalize-left-out"}


@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_among_several_files_the_models_own_is_taken(algorithm, tmp_path):
    for seed in range(3):
        save(normalized(algorithm, seed), tmp_path / f"{'abc'[seed]}.zip", tmp_path / f"{seed}.pkl")
    assert "1.pkl" in used(read(tmp_path / "b.zip"))
    (tmp_path / "1.pkl").unlink()
    with pytest.raises(MissingKeyError, match=r"0\.pkl, 2\.pkl"):
        read(tmp_path / "b.zip")
    assert codes(read(tmp_path / "b.zip", vecnormalize=tmp_path / "2.pkl")) == {"vecnormalize-unconfirmed"}


@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_checkpoints_pair_by_step_and_never_fall_back(algorithm, tmp_path):
    model = normalized(algorithm)
    model.learn(24, CheckpointCallback(8, tmp_path, "run", save_vecnormalize=True))
    model.get_vec_normalize_env().save(tmp_path / "vecnormalize.pkl")
    policy = read(tmp_path / "run_16_steps.zip")
    assert "run_vecnormalize_16_steps.pkl" in used(policy)
    assert codes(policy) == {"vecnormalize-found"}
    (tmp_path / "run_vecnormalize_16_steps.pkl").unlink()
    with pytest.raises(MissingKeyError, match="run_vecnormalize_16_steps"):
        read(tmp_path / "run_16_steps.zip")
    shutil.copy(tmp_path / "run_8_steps.zip", tmp_path / "other_8_steps.zip")
    (tmp_path / "vecnormalize.pkl").unlink()
    with pytest.raises(MissingKeyError):
        read(tmp_path / "other_8_steps.zip")


def test_statistics_from_later_in_the_run_are_used_with_a_warning(tmp_path):
    model = normalized()
    save(model, tmp_path / "best_model.zip")
    save(model.learn(8), tmp_path / "final.zip", tmp_path / "vecnormalize.pkl")
    assert codes(read(tmp_path / "best_model.zip")) == {"vecnormalize-found", "vecnormalize-unconfirmed"}


def test_another_models_file_is_not_taken(tmp_path):
    save(normalized(), tmp_path / "walker.zip", tmp_path / "walker_vecnormalize.pkl")
    for algorithm, actions in (("PPO", BOUNDED), ("SAC", BOUNDED)):
        policy = read(save(make(algorithm, environment(VECTOR, actions), learn=8), tmp_path / "plain.zip"))
        assert (used(policy), codes(policy)) == ("", {"vecnormalize-unused"})
    (tmp_path / "walker_vecnormalize.pkl").rename(tmp_path / "vecnormalize.pkl")
    with pytest.raises(MissingKeyError, match="Nothing shows"):
        read(tmp_path / "plain.zip")


def test_a_file_under_another_name_from_the_same_run_is_asked_about(tmp_path):
    model = normalized("SAC")
    save(model, tmp_path / "best_model.zip")
    save(model.learn(8), tmp_path / "final.zip", tmp_path / "final_vecnormalize.pkl")
    with pytest.raises(MissingKeyError, match=r"vecnormalize: .* final_vecnormalize\.pkl"):
        read(tmp_path / "best_model.zip")


def test_an_off_policy_model_says_what_it_cannot_know(tmp_path):
    plain = make("SAC", environment(VECTOR, BOUNDED), learn=8)
    assert codes(read(save(plain, tmp_path / "model.zip"))) == {"vecnormalize-unrecorded"}
    assert not codes(read(tmp_path / "model.zip", vecnormalize="none"))
    outside_its_space = normalized("SAC", observations=Box(5, 9, (4,)))
    assert codes(read(save(outside_its_space, tmp_path / "model.zip"))) == {"vecnormalize-suspected"}


def test_an_rl_zoo_run(tmp_path):
    statistics = tmp_path / "Walker-v1" / "vecnormalize.pkl"
    path = save(normalized("SAC"), tmp_path / "best_model.zip", statistics)
    (statistics.parent / "config.yml").write_text(
        "!!python/object/apply:collections.OrderedDict\n"
        "- - - env_wrapper\n    - sb3_contrib.common.wrappers.TimeFeatureWrapper\n  - - normalize\n    - true\n"
    )
    policy = read(path)
    assert str(statistics) in used(policy)
    assert "TimeFeatureWrapper" in policy.findings[-1].message
    statistics.unlink()
    with pytest.raises(MissingKeyError, match="was trained with VecNormalize"):
        read(path)


def test_a_file_that_does_not_fit_or_is_damaged_is_named(tmp_path):
    other, path = normalized(observations=Box(-1, 1, (3,))), save(normalized("SAC"), tmp_path / "model.zip")
    other.get_vec_normalize_env().save(statistics := tmp_path / "vecnormalize.pkl")
    with pytest.raises(InputError, match=r"\[3\], but .* \[4\]"):
        read(path, vecnormalize=statistics)
    statistics.write_bytes(statistics.read_bytes()[:300])
    with pytest.raises(InputError, match=r"vecnormalize\.pkl is cut off"):
        read(path)


@pytest.mark.parametrize(
    ("observations", "settings"),
    [
        (VECTOR, {"norm_obs": False}),
        (Dict(OrderedDict(z=VECTOR, mode=Discrete(3), a=VECTOR)), {"norm_obs_keys": ["a"]}),
        (Dict(OrderedDict(speed=VECTOR, camera=PICTURE)), {"norm_obs_keys": ["speed"]}),
        (Box(0, 255, (5, 4, 3), np.uint8), {}),
    ],
)
def test_only_what_was_normalized_is(observations, settings, tmp_path):
    model = normalized(observations=observations, **settings)
    save(model, tmp_path / "model.zip", tmp_path / "vecnormalize.pkl")
    for result in (converted(model, tmp_path), bridge.convert(model, tmp_path / "live.onnx")):
        assert_same(model, result)
        assert codes(result) <= {"vecnormalize-found"}


@pytest.mark.parametrize("observations", [VECTOR, Dict(a=VECTOR, b=Box(0, 255, (7, 8, 2), np.uint8))])
@pytest.mark.parametrize("stack_first", [True, False])
def test_both_orders_of_stacking_and_normalizing(observations, stack_first, tmp_path):
    env, keys = environment(observations, Box(-9, 9, (2,))), ["a"] if isinstance(observations, Dict) else None
    if stack_first:
        env = VecNormalize(VecFrameStack(env, 3), norm_obs_keys=keys)
    else:
        env = VecFrameStack(VecNormalize(env, norm_obs_keys=keys), 3)
    model = make("PPO", env, learn=16, **({"features_extractor_class": Joined} if keys else {}))
    live = bridge.convert(model, tmp_path / "live.onnx")
    if not keys:
        save(model, tmp_path / "model.zip", tmp_path / "vecnormalize.pkl")
        in_memory = converted(model, tmp_path, source={"frame_stack": 3})
        assert codes(in_memory) == {"vecnormalize-found", "memory-not-reset"}
        in_unity = bridge.convert(tmp_path / "model.zip", tmp_path / "unity.onnx")
        assert_same(model, in_memory)
    else:
        in_unity = bridge.convert(model, tmp_path / "unity.onnx", source={"frame_stack": 1})
    assert_same(model, live)
    assert ("stack-start-differs" in codes(in_unity)) != stack_first
    differs = differences(model, in_unity.output, EPISODE, unity_stacks=3) > 1e-4
    assert differs.tolist() == [not stack_first] * 2 + [False] * 3


def test_a_frame_count_against_the_statistics_is_refused(tmp_path):
    model = make("PPO", VecFrameStack(VecNormalize(environment()), 4), learn=8)
    with pytest.raises(InputError, match="a stack of 4 frames"):
        read(save(model, tmp_path / "model.zip", tmp_path / "vecnormalize.pkl"), frame_stack=2)


def test_a_stack_that_unity_would_put_in_another_order_is_warned_of(tmp_path):
    model = make("PPO", VecFrameStack(VecNormalize(environment()), 2), learn=8)
    path = save(model, tmp_path / "model.zip", tmp_path / "vecnormalize.pkl")
    for given in (path, model):
        for sizes, frames, differs in (((6, 2), 1, True), ((8,), 1, False), ((3, 1), 2, False)):
            keys = {"observations": [{"shape": [size]} for size in sizes], "source": {"frame_stack": frames}}
            assert ("stack-order-differs" in codes(bridge.convert(given, tmp_path / "m.onnx", **keys))) == differs
