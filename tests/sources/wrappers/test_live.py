"""Wrappers that are read from a live environment."""

import copy
import sys
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import bridge
from bridge.sources.wrappers import one_wrapper
from bridge.sources.wrappers.environment import outermost_layer
from bridge.sources.wrappers.live import read_wrappers
from tests.sources.wrappers.games import Game, assert_plays_alike, box, codes, sb3_model, torch_actor, warm_up

ACTIONS = {"outputs": "actions"}


def found_in(env):
    found = read_wrappers(outermost_layer(env))
    return [wrapper.kind for wrapper in found.wrappers], found.left_out


def transformed(function):
    return wrappers.TransformObservation(Game(), function, box(4))


def test_unasked_wrappers_are_baked_with_a_warning_until_the_key_is_set(tmp_path):
    env = VecNormalize(DummyVecEnv([lambda: wrappers.RescaleAction(wrappers.RescaleObservation(Game(), 0, 1), -1, 1)]))
    model, act = sb3_model(warm_up(env))
    result = bridge.convert(model, tmp_path / "m.onnx")
    assert codes(result) == ["wrappers-baked"]
    assert "RescaleObservation, RescaleAction, so" in result.findings[0].message
    assert_plays_alike(result.output, env, act)
    assert codes(bridge.convert(model, tmp_path / "auto.onnx", wrappers="auto")) == []

    # As in 0.1.0, VecNormalize is then in the model, and the game does the rest.
    without = bridge.convert(model, tmp_path / "none.onnx", wrappers="none")
    assert (codes(without), without.compared_with) == ([], ("module", "original"))
    x = np.float32([[0.1, 0.9, 0.4, 0.5]])
    np.testing.assert_allclose(
        bridge.Runner(without.output, deterministic=True).act([x]).continuous, act(env.normalize_obs(x)), atol=1e-5
    )


def test_a_game_that_already_stacks_still_converts(tmp_path):
    model, _ = sb3_model(wrappers.FlattenObservation(wrappers.FrameStackObservation(Game(), 3)))
    result = bridge.convert(model, tmp_path / "m.onnx", observations=[{"shape": [12]}])
    assert (codes(result), result.memory_size) == (["env-wrappers"], 0)


def test_the_environment_and_its_statistics_are_left_alone(tmp_path):
    counter = np.zeros(1)

    def counting(x):
        counter[0] += 1
        return x / 2

    env = VecNormalize(DummyVecEnv([lambda: wrappers.NormalizeObservation(transformed(counting))]))
    model, _ = sb3_model(env)
    model.learn(16)
    inner, game = env.venv.envs[0], env.venv.envs[0].unwrapped

    def state():
        return copy.deepcopy([vars(env.obs_rms), vars(inner.obs_rms), env.old_obs, game.sent, counter, env.returns])

    before = state()
    bridge.convert(model, tmp_path / "m.onnx")
    np.testing.assert_equal(state(), before)
    assert env.training and inner.update_running_mean


@pytest.mark.parametrize(
    ("function", "kinds"),
    [
        (lambda x: x, []),
        (lambda x: np.clip(x, -10, 10), ["clip"]),
        (lambda x: np.clip(x, -1e6, None), ["clip"]),
        (lambda x: np.clip((x - 1000) / 0.125, -1, 1), ["rescale", "clip"]),
        (lambda x: -np.clip(x, 0, [1, 2, 3, 4]), ["rescale", "clip"]),
        (lambda x: (x / 255).astype(np.float32), ["rescale"]),
    ],
)
def test_a_transform_that_scales_shifts_and_clips_is_identified(function, kinds):
    assert found_in(transformed(function)) == (kinds, [])


@pytest.mark.parametrize(
    "function",
    [
        np.tanh,
        np.abs,
        np.round,
        lambda x: x[::-1],
        lambda x: x - x.mean(),
        lambda x: x / max(1, np.abs(x).max()),
        lambda x: np.where(np.abs(x) < 0.05, 0, x),
        lambda x: x + np.random.normal(0, 1e-3, 4),
        lambda x: x * [1, 1, 0, 1],
    ],
)
def test_any_other_transform_is_named(function):
    assert found_in(transformed(function)) == ([], ["TransformObservation"])


def test_what_lies_inside_an_unknown_wrapper_is_left_to_the_game(tmp_path):
    inner = wrappers.ClipAction(wrappers.RescaleObservation(Game(), -1, 1))
    env = warm_up(wrappers.NormalizeObservation(wrappers.TransformObservation(inner, np.tanh, box(4))))
    assert found_in(env) == (["clip_actions", "normalize"], ["RescaleObservation", "TransformObservation"])
    actor, act = torch_actor(env)
    recording = bridge.record(env, act, tmp_path / "episode.npz")
    result = bridge.convert(actor, tmp_path / "m.onnx", env=env, source=ACTIONS, recording=recording)
    assert codes(result) == ["env-wrappers"]


def test_a_dict_of_one_key_is_flattened_too(tmp_path):
    env = wrappers.FlattenObservation(Game(spaces.Dict(only=box(4))))
    model, act = sb3_model(env)
    assert_plays_alike(bridge.convert(model, tmp_path / "m.onnx").output, env, act)


class Shaping(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, *ended, info = self.env.step(action)
        return observation, reward + self.unwrapped.speed + info["bonus"], *ended, info


class Halving(gymnasium.Wrapper):
    def step(self, action):
        return self.env.step(action / 2)


class Skipping(gymnasium.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


class BySpeed(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation / self.unwrapped.speed


class Locked(Halving):
    def __init__(self, env):
        super().__init__(env)
        self.lock = threading.Lock()


def test_the_users_own_wrappers_are_tried():
    assert found_in(Shaping(Game())) == ([], [])
    assert found_in(Halving(Game())) == (["rescale_actions"], [])
    assert found_in(BySpeed(Game())) == ([], ["BySpeed"])
    assert "Decision Period" in found_in(Skipping(Game()))[1][0]
    assert "could not try" in found_in(Locked(Game()))[1][0]
    for wrapper in (wrappers.TimeAwareObservation(wrappers.TimeLimit(Game(), 9)), wrappers.StickyAction(Game(), 0.001)):
        assert found_in(wrapper) == ([], [type(wrapper).__name__])


class Adding(gymnasium.Wrapper):
    """It adds what `amount` finds to the observation, or else to the reward."""

    def __init__(self, env, amount, *, to_observation):
        super().__init__(env)
        self.amount, self.to_observation = amount, to_observation

    def step(self, action):
        observation, reward, *ended, info = self.env.step(action)
        amount = self.amount(self.unwrapped, reward, info)
        if self.to_observation:
            return observation + amount, reward, *ended, info
        return observation, reward + amount, *ended, info


@pytest.mark.parametrize(
    "amount",
    [
        lambda game, reward, info: info["wind"],
        lambda game, reward, info: info.get("wind", 0),
        lambda game, reward, info: info.pop("wind", 0),
        lambda game, reward, info: info.copy().get("wind", 0),
        lambda game, reward, info: info["wind"]["x"] if "wind" in info else 0,
        lambda game, reward, info: game.speed - 2,
        lambda game, reward, info: reward,
    ],
)
def test_a_wrapper_that_adds_what_the_model_cannot_know_is_named(amount):
    assert found_in(Adding(Game(), amount, to_observation=True)) == ([], ["Adding"])
    assert found_in(Adding(Game(), amount, to_observation=False)) == ([], [])


def test_a_wrapper_that_adds_info_to_the_action_is_named():
    class Drifting(gymnasium.Wrapper):
        wind = 0

        def step(self, action):
            result = self.env.step(action + self.wind)
            self.wind = result[-1]["wind"]
            return result

    assert found_in(Drifting(Game())) == ([], ["Drifting"])


def test_a_wrapper_that_logs_episodes_is_shown_none(capsys):
    def log(game, reward, info):
        if "episode" in info:
            print(info["episode"]["r"])
        return 0

    assert found_in(Adding(Game(), log, to_observation=False)) == ([], [])
    assert capsys.readouterr().out == ""


def test_the_check_against_the_real_wrappers_can_fail(tmp_path, monkeypatch):
    env = wrappers.FrameStackObservation(Game(), 2)
    wrong = [{"stack": {"frames": 2, "axis": "new", "padding": "zeros"}}]
    monkeypatch.setattr(one_wrapper, "_stack_entries", lambda _: wrong)
    with pytest.raises(bridge.CheckError, match="wrappers"):
        bridge.convert(sb3_model(env)[0], tmp_path / "m.onnx", target="3.0.0")


def test_a_normalizer_that_never_ran_is_doubted(tmp_path):
    env = wrappers.NormalizeObservation(Game())
    result = bridge.convert(torch_actor(env)[0], tmp_path / "m.onnx", env=env, source=ACTIONS)
    assert codes(result) == ["statistics-untrained"]


@pytest.mark.skipif(sys.platform == "win32", reason="the environment is handed over by fork")
def test_wrappers_in_other_processes_are_named():
    env = gymnasium.vector.AsyncVectorEnv([lambda: wrappers.TimeLimit(wrappers.ClipAction(Game()), 9)], context="fork")
    try:
        assert [name.split()[0] for name in found_in(env)[1]] == ["ClipAction"]
    finally:
        env.close()


def pixels(*shape):
    return box(*shape, low=0, high=255, dtype=np.uint8)


def channel_first(env):
    height, width, channels = env.observation_space.shape
    space = box(channels, height, width, low=0, high=1)
    return wrappers.TransformObservation(env, lambda x: np.float32(x.transpose(2, 0, 1) / 255), space)


@pytest.mark.parametrize(
    "make",
    [
        lambda: VecFrameStack(DummyVecEnv([lambda: Game(pixels(6, 8, 1))]), 3),
        lambda: wrappers.FrameStackObservation(Game(pixels(6, 8)), 3),
        lambda: wrappers.FrameStackObservation(Game(pixels(6, 8, 3)), 2),
        lambda: channel_first(Game(pixels(6, 8, 3))),
        lambda: VecNormalize(DummyVecEnv([lambda: Game(spaces.Dict(a=pixels(6, 8, 3), b=box(2, low=0, high=9)))])),
    ],
)
def test_images(make, tmp_path):
    model, act = sb3_model(make())
    env = warm_up(model.get_env())
    result = bridge.convert(model, tmp_path / "m.onnx", wrappers="auto")
    assert codes(result) == []
    *_, game = outermost_layer(env).chain()
    if isinstance(game.env.observation_space, spaces.Dict):  # VecNormalize has overwritten it.
        game.env.observation_space = spaces.Dict(a=pixels(6, 8, 3), b=box(2, low=0, high=9))
    assert_plays_alike(result.output, env, act)


def test_a_checkpoint_takes_an_environment(tmp_path):
    env = warm_up(wrappers.NormalizeObservation(Game(action_space=spaces.MultiDiscrete([3, 4]))))
    model, act = sb3_model(env)
    model.save(tmp_path / "model.zip")
    result = bridge.convert(tmp_path / "model.zip", tmp_path / "m.onnx", env=env)
    assert (codes(result), result.compared_with) == ([], ("module", "wrappers"))
    assert_plays_alike(result.output, env, act)

    with pytest.raises(bridge.InputError, match="gymnasium Env"):
        bridge.convert(model, tmp_path / "m.onnx", env="CartPole-v1")
    with pytest.raises(bridge.InputError, match="both"):
        bridge.convert(model, tmp_path / "m.onnx", env=env, wrappers=["flatten"])


def test_a_checkpoint_without_its_saved_wrappers_gets_a_warning(tmp_path):
    env = wrappers.TransformObservation(wrappers.RescaleAction(Game(), -1, 1), np.tanh, box(4))
    sb3_model(env)[0].save(tmp_path / "model.zip")
    with pytest.warns(UserWarning, match="TransformObservation"):
        profile = bridge.save_wrappers(env, tmp_path / "model.zip")
    assert codes(bridge.convert(profile)) == ["env-wrappers"]
    assert codes(bridge.convert(tmp_path / "model.zip", tmp_path / "m.onnx")) == ["wrappers-unused"]

    profile.write_text(profile.read_text(), encoding="utf-8-sig", newline="\r\n")  # As Notepad may save it.
    assert codes(bridge.convert(tmp_path / "model.zip", tmp_path / "m.onnx")) == ["wrappers-unused"]

    profile.write_text("source: {checkpoint: model.zip}  # mine")
    with pytest.raises(bridge.InputError, match="exists"):
        bridge.save_wrappers(env, tmp_path / "model.zip")
    assert "mine" in profile.read_text()


def test_a_wrapper_that_mixes_agents_is_named():
    games = gymnasium.vector.SyncVectorEnv([Game, Game])
    env = wrappers.vector.TransformObservation(games, lambda x: x / (1 + x.std(0)))
    assert found_in(env) == ([], ["TransformObservation"])


def test_a_wrapper_that_changes_only_some_legal_values_is_named():
    game = Game()
    no_hit = wrappers.TransformObservation(game, lambda x: np.where(x == -1, 0, x), game.observation_space)
    at_the_end = wrappers.TransformObservation(game, lambda x: np.where(x == 30, 0, x), game.observation_space)
    snapping = wrappers.TransformAction(game, lambda x: np.where(abs(x - 0.6) < 0.05, 0.6, x), game.action_space)
    for env in (no_hit, at_the_end, snapping):
        assert found_in(env) == ([], [type(env).__name__])


def test_a_link_does_not_hide_saved_wrappers(tmp_path):
    env = wrappers.RescaleAction(Game(), -1, 1)
    sb3_model(env)[0].save(tmp_path / "model.zip")
    bridge.save_wrappers(env, tmp_path / "model.zip")
    (tmp_path / "latest.zip").symlink_to("model.zip")
    assert codes(bridge.convert(tmp_path / "latest.zip", tmp_path / "m.onnx")) == ["wrappers-unused"]


def test_saved_wrappers_give_the_sensors_in_the_live_models_order(tmp_path):
    space = spaces.Dict([("z", box(4)), ("a", box(2))])
    env = VecFrameStack(DummyVecEnv([lambda: Game(space)]), 2)
    model, _ = sb3_model(env)
    model.save(tmp_path / "model.zip")
    later = bridge.build(bridge.save_wrappers(env, tmp_path / "model.zip"))
    assert later.behavior.sensors == bridge.build(model).behavior.sensors


def test_saved_wrappers_are_doubted_once_the_checkpoint_is_replaced(tmp_path):
    env, path = warm_up(wrappers.NormalizeObservation(Game())), tmp_path / "model.zip"
    sb3_model(env)[0].save(path)
    profile = bridge.save_wrappers(env, path)
    assert codes(bridge.convert(profile)) == []
    sb3_model(Game(), net_arch=[12])[0].save(path)
    assert codes(bridge.convert(profile)) == ["wrappers-outdated"]
    assert codes(bridge.convert(bridge.save_wrappers(Game(), path))) == []
    assert codes(bridge.convert(path, tmp_path / "m.onnx")) == []  # No wrapper was saved, so none is left out.
