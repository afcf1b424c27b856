"""`behavior` alone fits a policy to its agent, also where the agent is a running game."""

import json
import shutil
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

import bridge
from bridge.batch import games
from bridge.behavior import Behavior, Sensor
from bridge.cli import app
from bridge.convert import agent as agent_module
from bridge.policy import Continuous, Discrete, Input
from tests.paths import CASES
from tests.policies import File, echo_policy, simple_policy

BALL = CASES / "rllib_new261_ppo_ball/checkpoint_000000"
CAMERA = (3, 6, 6)


def image(key=""):
    return Input(CAMERA, key, layout="chw", pixel_range=(0, 1))


@pytest.fixture
def game(monkeypatch):
    """Sets the sensors and actions that `behavior="simulated"` shows."""

    def show(*shapes, continuous=2, branches=()):
        agent = Behavior(tuple(map(Sensor, shapes)), continuous, branches, "Agent")
        monkeypatch.setattr(agent_module, "read_game", lambda settings, name: [agent])
        return agent

    return show


def offered(error):
    return yaml.safe_load(textwrap.dedent(str(error.value).partition("profile:\n")[2]))


def test_vectors_on_both_sides_of_a_camera_are_joined_in_the_agents_order(game, tmp_path):
    game((5,), CAMERA, (3,), continuous=116)
    result = bridge.convert(
        echo_policy([Input((8,), "vector"), image("visual")]), tmp_path / "m.onnx", behavior="simulated"
    )
    pixels = np.random.default_rng(0).random((1, *CAMERA), np.float32)
    actions = File(tmp_path / "m.onnx")([[1, 2, 3, 4, 5]], pixels, [[6, 7, 8]])["continuous_actions"]
    np.testing.assert_allclose(actions[0], [1, 2, 3, 4, 5, 6, 7, 8, *pixels.ravel()], atol=1e-6)
    assert result.findings == ()


def test_a_camera_only_policy_ignores_the_vector_and_says_so(game, tmp_path):
    agent = game((4,), CAMERA, continuous=0, branches=(3, 2))
    result = bridge.convert(simple_policy([Discrete((6,))], [image()]), tmp_path / "m.onnx", behavior="simulated")
    assert [finding.code for finding in result.findings] == ["sensor-ignored"]
    checked = bridge.check(tmp_path / "m.onnx", behavior=agent)
    assert (checked.ok, checked.advice) == (True, "")


@pytest.mark.parametrize(("shapes", "policy_input"), [([(4,), (3,)], Input((4,))), ([CAMERA, CAMERA], image())])
def test_what_only_sizes_suggest_is_offered_and_not_done(game, shapes, policy_input):
    game(*shapes)
    policy = simple_policy([Continuous(2)], [policy_input])
    with pytest.raises(bridge.InputError, match=r"The agent has .*\n.*The model has") as error:
        bridge.build(policy, behavior="simulated")
    module = bridge.build(policy, behavior="simulated", **offered(error))
    assert [sensor.shape for sensor in module.behavior.sensors] == shapes


def test_a_stack_of_frames_is_offered(game):
    game((4,))
    with pytest.raises(bridge.InputError, match="Space Size 8") as error:
        bridge.build(BALL, behavior="simulated")
    assert bridge.build(BALL, behavior="simulated", **offered(error)).memory_size


def test_check_offers_the_flag_only_where_it_could_help(tmp_path):
    bridge.convert(simple_policy([Discrete((6,))]), tmp_path / "m.onnx")
    sensors = (Sensor((4,)),)
    assert "convert ... --behavior" in bridge.check(tmp_path / "m.onnx", behavior=Behavior(sensors, 0, (3, 2))).advice
    advice = bridge.check(tmp_path / "m.onnx", behavior=Behavior(sensors, 0, (3, 3))).advice
    assert "Branch 0 Size 6" in advice
    assert "--behavior" not in advice


def test_a_build_fits_and_then_plays(tmp_path):
    model = str(tmp_path / "m.onnx")
    done = CliRunner().invoke(
        app, ["convert", str(BALL), "-o", model, "--build", "simulated", "--episodes", "1", "--json"]
    )
    (result,) = json.loads(done.stdout)["results"]
    assert (done.exit_code, result["episodes"], result["simulated"]) == (0, 1, True)
    assert result["behavior"]["sensors"][0]["name"] == "VectorSensor_size8"
    assert bridge.check(model, behavior="simulated").agent.name == result["behavior"]["name"]


def test_a_draft_keeps_the_agent_wherever_it_is_written(game, tmp_path):
    game((3,), CAMERA, (5,))
    draft = tmp_path / "draft.yaml"
    done = CliRunner().invoke(app, ["init", str(BALL), "-o", str(draft), "--behavior", "simulated"])
    assert done.exit_code == 0, done.output
    assert [sensor.shape for sensor in bridge.build(draft).behavior.sensors] == [(3,), CAMERA, (5,)]


def test_a_batch_asks_the_game_once_and_again_when_it_is_rebuilt(tmp_path, monkeypatch):
    build = tmp_path / ("Game.exe" if sys.platform == "win32" else "Game.x86_64")
    build.write_text("first")
    build.chmod(0o755)
    runs = [shutil.copytree(BALL, tmp_path / name) for name in "ab"]
    asked = []

    def read_game(settings, name):
        asked.append(settings.build)
        return [Behavior((Sensor((len(asked),)), Sensor((8 - len(asked),))), 2)]

    def first_sensors():
        with ThreadPoolExecutor(1) as executor:
            results = bridge.convert_many(runs, tmp_path / "out", behavior=build, executor=executor)
        return [result.behavior.sensors[0].size for result in results]

    monkeypatch.setattr(games, "read_game", read_game)
    assert first_sensors() == first_sensors() == [1, 1]
    build.write_text("second build")
    assert first_sensors() == [2, 2]
    assert asked == [str(build)] * 2
