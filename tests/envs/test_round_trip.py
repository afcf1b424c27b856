"""What is trained through an environment converts from its path alone, and acts on the game's tensors as it did."""

import functools
import itertools
import re
import runpy
import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from typer.testing import CliRunner

import bridge
from bridge.cli import app
from bridge.envs import make, make_parallel, make_rllib, make_sb3, make_vector
from tests.envs.games import SensorGame, build
from tests.paths import ROOT
from tests.sources.rllib.training import Replay, latest_env, without_ray
from tests.unity.assets import writing

CAMERA, SMALL_CAMERA, GRID, CUBE = (3, 36, 40), (3, 6, 5), (7, 4, 5), (4, 4, 4)
# Over ten, and of one size, so that only their numbers give their order.
MANY = [(2,)] * 11


def as_list(observation):
    return [observation[key] for key in sorted(observation)] if isinstance(observation, dict) else [observation]


@pytest.mark.parametrize("version", ["2.0.1", "3.0.0", "4.0.0", "4.0.1"])
@pytest.mark.parametrize("images", ["float", "uint8", "channels_last"])
def test_observations_are_what_the_game_gives_a_model(connect, version, images):
    game = SensorGame([CAMERA, SMALL_CAMERA, GRID, (5, 3), (4,)], continuous=1, version=version)
    env = connect(make_vector, game, images=images)
    env.reset()
    for _ in range(4):
        observations, _, _, _, info = env.step(np.zeros((2, 1)))
    assert observations in env.observation_space
    last = [np.stack(sensor) for sensor in zip(*map(as_list, info["final_obs"]), strict=True)]
    for given, sent in ((as_list(observations), game.sent), (last, game.last_of_episode)):
        for values, wanted in zip(given, sent, strict=True):
            if images == "uint8" and wanted.shape[1:] == CAMERA:
                wanted = np.rint(wanted * 255).astype(np.uint8)
            elif images == "channels_last" and wanted.ndim == 4:
                wanted = wanted.transpose(0, 2, 3, 1)
            np.testing.assert_array_equal(values, wanted, strict=True)


def assert_fits(result, game, warnings=()):
    assert [finding.code for finding in result.findings if finding.severity != "note"] == list(warnings)
    assert [sensor.shape for sensor in result.behavior.sensors] == game.shapes
    assert (result.behavior.continuous, result.behavior.branches) == (game.continuous, game.branches)


@pytest.mark.parametrize(
    ("make_env", "policy", "shapes"),
    [
        (make_sb3, "MultiInputPolicy", [CAMERA, GRID, CUBE, SMALL_CAMERA, *MANY]),
        (make, "CnnPolicy", [CAMERA]),
        (make, "MlpPolicy", [SMALL_CAMERA]),
        (make_sb3, "MultiInputPolicy", [CUBE]),
    ],
)
def test_an_sb3_checkpoint(connect, tmp_path, make_env, policy, shapes):
    game = SensorGame(shapes, branches=(3, 4, 2), agents=1 if make_env is make else 2, version="2.0.1")
    env = connect(make_env, game)
    model = MaskablePPO(policy, env, n_steps=4, batch_size=4, n_epochs=1, seed=0).learn(4)
    with torch.no_grad():  # New weights give nearly the same scores everywhere.
        model.policy.action_net.weight *= 300
    model.save(tmp_path / "model.zip")
    result = bridge.convert(tmp_path / "model.zip", tmp_path / "m.onnx")
    assert_fits(result, game)

    runner, env = bridge.Runner(result.output, deterministic=True), model.get_env()
    observations = env.reset()
    for _ in range(12):
        wanted, _ = model.predict(observations, action_masks=game.allowed, deterministic=True)
        assert runner.act(game.sent, masks=game.allowed).discrete.tolist() == wanted.tolist()
        observations, *_ = env.step(wanted)
    assert game.forbidden_actions == 0


def through_rllibs_own_wrapper(**options):
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv

    return ParallelPettingZooEnv(make_parallel(**options))


@pytest.mark.filterwarnings("ignore:The Editor keeps the seed")
@pytest.mark.parametrize(
    ("make_env", "shapes"),
    [(make_rllib, [SMALL_CAMERA, GRID, CUBE, *MANY]), (through_rllibs_own_wrapper, [(3, 10, 12)])],
)
def test_an_rllib_checkpoint(connect, tmp_path, monkeypatch, make_env, shapes):
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.connectors.env_to_module import FlattenObservations
    from ray.tune.registry import register_env

    game = SensorGame(shapes, continuous=2, branches=(3, 4), masks=False)
    env = connect(make_env, game)
    monkeypatch.setattr(Replay, "latest", env, raising=False)
    register_env("game", latest_env)
    config = (
        PPOConfig()
        .environment("game")
        .multi_agent(policies={"Agent"}, policy_mapping_fn=lambda *_, **__: "Agent")
        .env_runners(num_env_runners=0)
        .rl_module(model_config={"fcnet_hiddens": [8], "conv_filters": [[4, 3, 2]]})
        .training(train_batch_size_per_learner=12, minibatch_size=12, num_epochs=1)
    )
    if len(shapes) > 1:
        config.env_runners(env_to_module_connector=lambda *_, **__: FlattenObservations(multi_agent=True))
    sent, taken, real_act = [], [], game.act

    def act(actions):
        sent.append(game.sent)
        taken.append([[*one.continuous_actions, *one.discrete_actions] for one in actions["Agent?team=0"]])
        real_act(actions)

    with without_ray():
        algorithm = config.build_algo()
        algorithm.train()
        algorithm.save_to_path(tmp_path / "checkpoint")
        game.act = act
        algorithm.env_runner.sample(num_episodes=1, explore=False)
        algorithm.cleanup()
    result = bridge.convert(tmp_path / "checkpoint", tmp_path / "m.onnx")
    # A cube that was only flattened does not show its layout. The actions below show that the guess is right.
    assert_fits(result, game, ["layout-assumed"] if CUBE in shapes else [])
    runner = bridge.Runner(result.output, deterministic=True)
    assert len(sent) == 4
    for observations, wanted in zip(sent, taken, strict=True):
        np.testing.assert_allclose(np.hstack(tuple(runner.act(observations))), wanted, atol=1e-5)


@pytest.mark.filterwarnings("ignore:An agent of")
@pytest.mark.parametrize("library", ["sb3", "rllib"])
def test_the_documented_script_trains_converts_and_validates(library, tmp_path, monkeypatch, capsys):
    game = build(tmp_path, shapes=[SMALL_CAMERA, (3,)], branches=(3, 2))
    monkeypatch.setattr(sys, "argv", ["train", str(game), "--steps", "32", "--episodes", "2", "--out", str(tmp_path)])
    monkeypatch.setenv("RAY_ENABLE_AUTO_CONNECT", "0")
    # This also undoes the script's own changes to Ray.
    with without_ray(), pytest.warns(UserWarning, match="Pass graphics=True"):
        runpy.run_path(str(ROOT / f"configs/train_{library}.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines()[-1].endswith("Agent.onnx: mean reward 4.00 over 2 episodes")


def test_a_script_whose_model_could_not_be_played_fails_with_the_cause(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["train", "simulated", "--steps", "0", "--out", str(tmp_path)])
    monkeypatch.setattr(bridge, "validate", functools.partial(bridge.validate, max_steps=1))
    with pytest.raises(SystemExit, match="failed its validation"):
        runpy.run_path(str(ROOT / "configs/train_sb3.py"), run_name="__main__")
    assert "error: Only 0 of 24 episodes" in capsys.readouterr().out


def test_one_command_brings_back_a_policy_of_unitys_own_gym_wrapper(tmp_path):
    """That wrapper joins the vector sensors, and numbers the combinations of the branches."""
    combinations = list(itertools.product(range(3), range(2)))
    model = PPO("MlpPolicy", Replay(spaces.Box(-np.inf, np.inf, (5,)), spaces.Discrete(6)), seed=0)
    model.save(tmp_path / "model.zip")
    agent = writing.agent(size=2, continuous=0, branches="0300000002000000")
    prefab = writing.save(tmp_path / "Agent.prefab", agent, writing.vector(13, 10, "Altitude", 3))
    command = ["convert", tmp_path / "model.zip", "--behavior", prefab, "-o", tmp_path / "m.onnx"]
    assert CliRunner().invoke(app, list(map(str, command))).exit_code == 0

    joined = np.random.default_rng(0).normal(size=(50, 5)).astype(np.float32)
    chosen = bridge.Runner(tmp_path / "m.onnx", deterministic=True).act([joined[:, :3], joined[:, 3:]]).discrete
    wanted = [combinations[index] for index in model.predict(joined, deterministic=True)[0]]
    assert list(map(tuple, chosen)) == wanted
    assert len(set(wanted)) > 2


def test_the_example_in_the_docs_runs(tmp_path, monkeypatch, capsys):
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/training.md").read_text("utf-8"), re.DOTALL)[0]
    monkeypatch.chdir(tmp_path)
    exec(code.replace("builds/Game", "simulated").replace("100_000", "0"), {})
    assert -1 <= float(capsys.readouterr().out) <= 20
