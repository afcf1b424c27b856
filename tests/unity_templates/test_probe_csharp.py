"""The probe's real C# against the Python side. ML-Agents and the engines around it are stand-ins."""

import contextlib
import hashlib
import random

import numpy as np
import pytest

from bridge.errors import PlayerError
from bridge.unity.probe import PROBE_FLAG, Probe, wire
from bridge.unity.probe.wire import Answer, Kind, Request, Status
from tests.unity_templates.csharp import VERSIONS, play, toy_model

BARRACUDA, SENTIS = "2.3.0-exp.3", "3.0.0"
ECHO = toy_model({"obs_0": [3]}, {"continuous_actions": "obs_0"})


@pytest.fixture
def start(compiled, tmp_path):
    """Starts a player in which these models are prepared; returns the game and its probe."""
    with contextlib.ExitStack() as stack:

        def started(version, *models):
            folder = tmp_path / "My.Game_Bridge_DoNotShip"
            folder.mkdir()
            for model in models:
                (folder / f"{hashlib.sha256(model).hexdigest()}.sentis").write_bytes(model)
            program = compiled(version, editor=False)
            game = stack.enter_context(play(program, "-dataPath", tmp_path / "My.Game_Data", PROBE_FLAG))
            return game, Probe(game.exchange)

        yield started


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize("version", VERSIONS)
def test_inputs_reach_the_graph_as_mlagents_lays_them_out(start, version):
    shapes = {"obs_0": [5], "obs_1": [3, 4, 2], "obs_2": [4, 3], "action_masks": [2], "recurrent_in": [1, 6]}
    repeats = {"vector": "obs_0", "image": "obs_1", "buffer": "obs_2"}
    repeats |= {"discrete_actions": "action_masks", "recurrent_out": "recurrent_in"}
    model = toy_model(shapes, repeats, integers=["discrete_actions"])
    _, probe = start(version, model)
    assert probe.runtime == VERSIONS[version].rpartition("-")[0]
    engine = probe.load(model, "toy.onnx")
    for agents in (3, 1):
        inputs = {name: counting(agents, *shape) for name, shape in shapes.items()}
        seen = dict(inputs)
        if version.startswith("2."):
            seen["obs_2"] = inputs["obs_2"].reshape(agents, 3, 4).transpose(0, 2, 1)
        outputs = engine.run(inputs, list(repeats))
        for output, name in repeats.items():
            np.testing.assert_array_equal(outputs[output], seen[name].reshape(agents, -1), output)


def test_the_game_waits_for_the_engines_action(start):
    game, probe = start(BARRACUDA)
    engine = probe.load(ECHO, "echo.onnx")
    for step in range(1, 200):
        for _ in range(2):
            action = engine.run({"obs_0": np.full((1, 3), step)}, ["continuous_actions"])["continuous_actions"]
        assert (game.step, game.applied) == (step, step - 1)
        assert game.exchange(b"", int(action[0, 0])) == b""


def test_a_player_started_without_the_flag_does_not_answer(compiled, tmp_path):
    with play(compiled(BARRACUDA, editor=False), "-dataPath", tmp_path) as game:
        with pytest.raises(PlayerError) as caught:
            Probe(game.exchange)
        assert (caught.value.code, game.step) == ("probe-missing", 2)


def test_a_model_over_grpcs_limit_travels_in_parts(start):
    game, probe = start(BARRACUDA)
    engine = probe.load(ECHO + b" " * (7 << 20), "large.onnx")
    assert engine.run({"obs_0": counting(2, 3)}, ["continuous_actions"])["continuous_actions"][1, 2] == 5
    assert game.step == 1


@pytest.mark.parametrize(("version", "carried"), [(BARRACUDA, 1), (SENTIS, 0)])
def test_memory_on_the_wrong_axis_is_lost_as_in_mlagents(start, version, carried):
    model = toy_model({"recurrent_in": [4]}, {"recurrent_out": "recurrent_in"})
    engine = start(version, model)[1].load(model, "flat.onnx")
    assert engine.run({"recurrent_in": counting(2, 4)}, ["recurrent_out"])["recurrent_out"].shape == (2, carried)


@pytest.mark.parametrize("version", [BARRACUDA, SENTIS])
def test_faults_come_back_as_errors_and_the_probe_goes_on(start, version):
    logging = toy_model({"obs_0": [3]}, {"continuous_actions": "obs_0"}, logs="Layer é is wrong")
    _, probe = start(version, ECHO, logging, b"damaged")
    echo = probe.load(ECHO, "echo.onnx")
    faults = {
        "cannot read this": lambda: probe.load(b"damaged", "damaged.onnx"),
        "Layer é is wrong": lambda: probe.load(logging, "logs.onnx").run({"obs_0": counting(1, 3)}, []),
        "takes 3 values for 'obs_0'": lambda: echo.run({"obs_0": counting(1, 4)}, []),
        "'obs_0' that was not sent": lambda: echo.run({"obs_1": counting(1, 3)}, []),
    }
    for text, fault in faults.items():
        with pytest.raises(PlayerError, match=text) as caught:
            fault()
        assert caught.value.code == "engine-failed"
    assert echo.run({"obs_0": counting(1, 3)}, ["continuous_actions"])["continuous_actions"].tolist() == [[0, 1, 2]]


def test_float_indices_throw_on_sentis_as_in_mlagents(start):
    model = toy_model({"obs_0": [1]}, {"discrete_actions": "obs_0"})
    with pytest.raises(PlayerError, match="InvalidCastException"):
        start(SENTIS, model)[1].load(model, "float.onnx").run({"obs_0": counting(1, 1)}, ["discrete_actions"])


def test_no_other_model_answers_for_the_one_asked_about(start):
    _, probe = start(SENTIS, ECHO)
    with pytest.raises(PlayerError, match=r"unity build PROJECT --model retrained\.onnx") as caught:
        probe.load(ECHO + b" ", "retrained.onnx")
    assert caught.value.code == "model-not-prepared"
    with pytest.raises(PlayerError, match="must be a SHA-256"):
        probe.ask(Request(Kind.LOAD, "../elsewhere"), "load")


def test_barracuda_refuses_bytes_that_are_not_the_model_named(start):
    with pytest.raises(PlayerError, match="did not arrive whole"):
        start(BARRACUDA)[1].ask(Request(Kind.LOAD, "0" * 64, ECHO), "load")


def test_every_damaged_request_gets_an_answer(start):
    game, probe = start(BARRACUDA)
    digest = probe.load(ECHO, "echo.onnx").digest
    sound = Request(Kind.RUN, digest, inputs={"obs_0": counting(2, 3)}, outputs=("continuous_actions",)).encode()
    chance, statuses = random.Random(0), set()
    for _ in range(300):
        data = bytearray(sound[: chance.choice([len(sound), len(sound), chance.randrange(1, len(sound))])])
        data[chance.randrange(len(data))] = chance.choice([0, 1, 127, 255])
        answer = Answer.decode(wire.unframe(game.exchange(wire.frame(b"\0" + data))))
        assert "OutOfMemory" not in answer.error
        statuses.add(answer.status)
        game.exchange(b"", 1)
    assert statuses >= {Status.OK, Status.FAILED}
