"""Wrappers that a profile lists, and the keys that stand for one, against the real wrappers."""

import numpy as np
import pytest
import torch
from gymnasium import wrappers
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import bridge
from bridge.profile import make_profile
from tests.paths import CASES
from tests.sources.wrappers.games import Game, assert_plays_alike, box, codes, sb3_model, torch_actor, warm_up


def saved_zip(env, tmp_path):
    model, act = sb3_model(env)
    model.save(tmp_path / "model.zip")
    return tmp_path / "model.zip", act


def statistics(wrapper):
    return {"mean": wrapper.obs_rms.mean, "var": wrapper.obs_rms.var}


def test_a_list_needs_no_shapes_where_the_checkpoint_has_them(tmp_path):
    normalizer = wrappers.NormalizeObservation(wrappers.RescaleAction(Game(), -1, 1))
    env = wrappers.TransformObservation(normalizer, lambda x: np.clip(x, -1, 1), box(4))
    env = warm_up(wrappers.FlattenObservation(wrappers.FrameStackObservation(env, 3)))
    path, act = saved_zip(env, tmp_path)
    listed = [
        {"rescale_actions": {"low": [-2, 0.5], "high": [1, 0.75]}},
        {"normalize": statistics(normalizer)},
        {"clip": 1},
        {"stack": {"frames": 3, "padding": "first"}},
        "flatten",
    ]
    result = bridge.convert(path, tmp_path / "m.onnx", wrappers=listed)
    assert (codes(result), result.compared_with) == ([], ("module",))
    assert_plays_alike(result.output, env, act)


def test_sb3_takes_a_normalizer(tmp_path):
    env = warm_up(wrappers.NormalizeObservation(Game()))
    path, act = saved_zip(env, tmp_path)
    np.savez(tmp_path / "obs_rms.npz", **statistics(env))
    result = bridge.convert(path, tmp_path / "m.onnx", source={"normalizer": {"file": tmp_path / "obs_rms.npz"}})
    assert_plays_alike(result.output, env, act)


def test_statistics_are_not_applied_twice(tmp_path):
    env = warm_up(VecNormalize(DummyVecEnv([Game])))
    path, _ = saved_zip(env, tmp_path)
    env.save(tmp_path / "vecnormalize.pkl")
    with pytest.raises(bridge.InputError, match="twice"):
        bridge.build(path, source={"vecnormalize": tmp_path / "vecnormalize.pkl", "normalizer": statistics(env)})


@pytest.mark.parametrize("source", ["torch", "sb3"])
@pytest.mark.parametrize("normalize_first", [True, False])
def test_the_size_of_the_statistics_tells_their_side_of_the_stack(source, normalize_first, tmp_path):
    def stack(env):
        return wrappers.FlattenObservation(wrappers.FrameStackObservation(env, 3, padding_type="zero"))

    game = Game(box(4, low=-1, high=9))
    normalizer = wrappers.NormalizeObservation(game if normalize_first else stack(game))
    env = warm_up(stack(normalizer) if normalize_first else normalizer)
    keys = {"frame_stack": 3, "normalizer": statistics(normalizer)}
    if source == "torch":
        (policy, act), keys["outputs"] = torch_actor(env), "actions"
    else:
        policy, act = saved_zip(env, tmp_path)
    result = bridge.convert(policy, tmp_path / "m.onnx", source=keys, observations=[{"shape": [4]}])
    assert_plays_alike(result.output, env, act)


@pytest.mark.parametrize("size", [8, 5])
def test_a_stack_that_could_be_on_either_axis_is_asked_about(size, tmp_path):
    env = wrappers.FrameStackObservation(Game(box(size)), 4, padding_type="zero")
    path, act = saved_zip(env, tmp_path)
    for keys in ({"source": {"frame_stack": 4}}, {"wrappers": [{"stack": {"frames": 4, "padding": "zeros"}}]}):
        with pytest.raises(bridge.MissingKeyError, match="axis: "):
            bridge.build(path, observations=[{"shape": [size]}], **keys)
    listed = [{"stack": {"frames": 4, "padding": "zeros", "axis": "new"}}]
    assert_plays_alike(bridge.convert(path, tmp_path / "m.onnx", wrappers=listed).output, env, act)


def test_a_table_sensor_settles_the_axis(tmp_path):
    path, _ = saved_zip(VecFrameStack(DummyVecEnv([lambda: Game(box(4, 2))]), 4), tmp_path)
    assert bridge.build(path, source={"frame_stack": 4}, observations=[{"shape": [4, 2]}]).memory_size == 24


def test_squash_and_bounds_for_a_source_that_reads_its_own_actions(tmp_path):
    env = wrappers.RescaleAction(Game(), -1, 1)
    path, act = saved_zip(env, tmp_path)
    actions = {"low": [-2, 0.5], "high": [1, 0.75]}
    result = bridge.convert(path, tmp_path / "m.onnx", source={"bounds": "rescale"}, actions=actions)
    assert_plays_alike(result.output, env, act)
    with pytest.raises(bridge.InputError, match="records how its actions"):
        bridge.build(CASES / "sb3_sac_bounds/model.zip", source={"bounds": "rescale"}, actions=actions)

    case = CASES / "sf_gru_continuous"
    keys = {"source": {"squash": "tanh", "bounds": "rescale"}, "actions": {"continuous": 3, "low": 0, "high": 4}}
    runner = bridge.Runner(bridge.convert(case / "experiment", tmp_path / "m.onnx", **keys).output, deterministic=True)
    reference = np.load(case / "reference.npz")
    ours = runner.act([reference["obs_0"][:1].astype(np.float32)]).continuous
    np.testing.assert_allclose(ours, 2 + 2 * np.tanh(reference["continuous"][:1]), atol=1e-4)


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ([{"stack": {"frames": 2}}], "padding is missing"),
        ([{"clip": 1, "flatten": True}], "exactly one"),
        ([{"normalise": {}}], "Did you mean normalize"),
        ("all", "'auto' or 'none'"),
    ],
)
def test_a_wrong_entry_is_named(listed, message):
    with pytest.raises(bridge.InputError, match=message):
        make_profile({"source": {"checkpoint": "any"}, "wrappers": listed})


class Logarithm(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, space.shape[0])

    def forward(self, distances):
        return torch.log(distances)


@pytest.mark.parametrize("space", [box(4, low=0.5, high=50), box(4, low=2), box(4, low=1, high=6, dtype=np.int64)])
def test_the_checks_stay_within_the_observation_space(space, tmp_path):
    env = Game(space)
    model, act = sb3_model(env, features_extractor_class=Logarithm)
    result = bridge.convert(model, tmp_path / "m.onnx")
    assert codes(result) == []
    assert_plays_alike(result.output, env, act)


def test_a_profile_can_give_the_bounds_of_a_sensor(tmp_path):
    actor = torch.nn.Sequential(Logarithm(box(4)), torch.nn.Linear(4, 2))
    keys = {"source": {"outputs": "actions", "normalizer": "none"}, "observations": [{"shape": [4], "low": 0.5}]}
    assert codes(bridge.convert(actor, tmp_path / "m.onnx", **keys)) == []


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_the_layout_of_a_cube_is_not_guessed_in_silence(dtype, tmp_path):
    env = Game(box(5, 5, 5, low=0, high=255, dtype=dtype))
    path, act = saved_zip(env, tmp_path)
    assert codes(bridge.convert(path, tmp_path / "m.onnx")) == ["layout-assumed"]
    result = bridge.convert(path, tmp_path / "m.onnx", observations=[{"shape": [5, 5, 5], "layout": "chw"}])
    assert codes(result) == []
    x = env.observation_space.sample()
    ours = bridge.Runner(result.output, deterministic=True).act([np.float32(x[None] / 255)]).continuous
    np.testing.assert_allclose(ours[0], act(x), atol=1e-3)
