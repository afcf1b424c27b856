"""The game's observations against training's: what is recorded, what is flagged, and what must not be."""

import re

import numpy as np
import onnx
import pytest
import torch
from typer.testing import CliRunner

import bridge
from bridge.behavior import Behavior, Sensor
from bridge.checkpoints.spaces import Box
from bridge.checks.observations import TrainingSensor, compare_observations, read_training, write_training
from bridge.checks.observations.metadata import MAX_BYTES, METADATA_KEY
from bridge.cli import app
from bridge.policy import Continuous, Input, Network, Policy
from bridge.policy.inputs import input_of
from bridge.policy.steps import Affine, Clip, Normalize, Stack
from bridge.unity.simulated.task import BalanceTask
from tests.unity.assets import writing
from tests.validate.models import BALANCING, BALL, balancing_model, linear_model

PLAYERS = {"good": 0, "middling": 0.5, "random": 1}


def played(player, seed=0, steps=400):
    task, random, rows = BalanceTask(4, seed), np.random.default_rng(seed), []
    for _ in range(steps):
        rows.append(task.observe())
        actions = rows[-1] @ BALANCING + 0.1 * random.standard_normal((4, 2))
        task.step(np.where(random.random((4, 1)) < PLAYERS[player], random.uniform(-1, 1, (4, 2)), actions))
    return np.concatenate(rows).astype(float)


GAMES = {player: played(player, 1) for player in PLAYERS}
TRAININGS = {player: played(player) for player in PLAYERS}
MIXED = np.concatenate(list(TRAININGS.values()))


def statistics(rows, source="normalizer", low=np.nan, high=np.nan):
    size = rows.shape[1]
    mean, std = (rows.mean(0), rows.std(0) + 1e-4) if source else np.full((2, size), np.nan)
    return TrainingSensor(source, mean, std, np.full(size, low, float), np.full(size, high, float))


def compare(training, rows, name="Ball"):
    (sensor,), findings = compare_observations({0: training}, [Sensor(rows.shape[1:], name)], {0: rows}, "the game")
    return sensor.off, " ".join(finding.message for finding in findings)


@pytest.mark.parametrize("game", PLAYERS)
@pytest.mark.parametrize("trained", PLAYERS)
def test_a_better_or_worse_player_gets_no_warning(trained, game):
    for training in (statistics(TRAININGS[trained]), statistics(TRAININGS[trained][:80:4], "recording")):
        for rows in (GAMES[game], GAMES[game][:120:4]):
            assert compare(training, rows) == ((), "")


@pytest.mark.parametrize("game", PLAYERS)
@pytest.mark.parametrize(
    ("factor", "words"), [(100, r"about (9\d|1[01]0) "), (0.01, r"about 0\.0(09|1)"), (-1, "about -")]
)
def test_one_factor_is_found(game, factor, words):
    off, message = compare(statistics(MIXED), GAMES[game] * factor)
    assert 3 in off and "obs_0 (Ball)" in message and "One factor" in message and re.search(words, message)


def test_degrees_for_radians_are_found_at_their_indices():
    rows = GAMES["middling"].copy()
    rows[:, :2] *= 180 / np.pi
    off, message = compare(statistics(TRAININGS["middling"]), rows)
    assert off == (0, 1) and "indices 0, 1 are off" in message and "degrees for radians" in message


@pytest.mark.parametrize(
    ("order", "words"),
    [
        ([0, 1, 3, 2, 4, 5, 6, 7], "obs_0[2] and obs_0[3]"),
        ([0, 1, 5, 6, 7, 2, 3, 4], "obs_0[3] and obs_0[6]"),
        ([2, 3, 4, 5, 6, 7, 0, 1], "obs_0[6] to obs_0[7] before the rest"),
    ],
)
def test_a_swap_is_found(order, words):
    assert words in compare(statistics(TRAININGS["middling"]), GAMES["middling"][:, order])[1]


def test_two_sensors_in_each_others_place():
    first, second = np.random.default_rng(0).normal([[[0]], [[20]]], 1, (2, 200, 6))
    training, sensors = {0: statistics(first), 1: statistics(second)}, [Sensor((6,))] * 2
    (finding,) = compare_observations(training, sensors, {0: second, 1: first}, "the game")[1]
    assert "obs_0[0] to obs_0[5] and obs_1[0] to obs_1[5]" in finding.message


def sensors_near_training():
    """Two sensors whose values overlap so much that no single one is out of place."""
    random = np.random.default_rng(0)
    std = np.array([[1, 2, 0.5, 1, 3, 0.7], [2, 0.6, 1.5, 3, 1, 2]])
    mean = std * [[2, 0, -1, 1.8, 0, 1], [0, 1, 0, -0.5, 2, 0]]
    trained, played = random.normal(mean[:, None], std[:, None], (2, 2, 300, 6))
    return dict(enumerate(map(statistics, trained))), played, mean


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda a, b: (a * 0.1, b), "about 0.09"),
        (lambda a, b: (a * 3, b), "about 3 times"),
        (lambda a, b: (b, a), "obs_0[0] to obs_0[5] and obs_1[0] to obs_1[5]"),
        (lambda a, b: (a, b[:, ::-1]), "obs_1[0] to obs_1[5] in reverse"),
        (lambda a, b: (a, np.roll(b, 2, axis=1)), "obs_1[2] to obs_1[5] before the rest"),
    ],
)
def test_one_change_that_makes_everything_fit_is_named(change, words):
    training, played, _ = sensors_near_training()
    (finding,) = compare_observations(training, [Sensor((6,))] * 2, dict(enumerate(change(*played))), "the game")[1]
    assert words in finding.message


@pytest.mark.parametrize("spread", [0.1, 0.5, 1, 2, 3])
def test_a_player_who_only_varies_more_or_less_is_no_factor(spread):
    training, played, mean = sensors_near_training()
    rows = mean[:, None] + spread * (played - mean[:, None])
    assert compare_observations(training, [Sensor((6,))] * 2, dict(enumerate(rows)), "the game")[1] == []


def test_what_nothing_simple_explains_is_only_named():
    rows = GAMES["good"] + [0, 0, 0, 0, 40, 0, 0, -70]
    off, message = compare(statistics(MIXED), rows)
    assert off == (4, 7) and "explain" not in message


def test_bounds_count_unless_training_broke_them():
    rows = np.random.default_rng(0).uniform(-1, 1, (100, 3))
    assert compare(statistics(rows, "", -1, 1), rows * 1.1) == ((), "")
    assert compare(statistics(rows, "", -1, 1), rows * [1, 3, 1])[0] == (1,)
    assert compare(statistics(rows, "", 0, np.nan), rows + np.array([1, 1, 0]))[0] == (2,)
    assert compare(statistics(rows * 3, low=-1, high=1), rows * 3) == ((), "")


def test_a_rare_flag_and_the_zeros_of_a_new_stack_are_no_fault():
    rare = np.arange(10_000)[:, None] % 5000 == 0
    assert compare(statistics(rare * 1.0), np.ones((20, 1))) == ((), "")
    stacks = np.tile([[0, 5.5], [5.5, 5.5]], (10, 1))
    assert compare(statistics(stacks, "", 5, 6), stacks, "StackingSensor_size2_Height") == ((), "")
    assert compare(statistics(stacks, "", 5, 6), stacks)[0] == (0,)


def test_the_record_keeps_to_its_size_and_a_damaged_one_is_ignored(tmp_path):
    model, rows = onnx.ModelProto(), np.random.default_rng(0).normal(size=(9, 3000))
    write_training(model, {0: statistics(rows, low=-9)})
    (read,) = read_training(model, [Sensor((3000,))]).values()
    assert len(model.metadata_props[0].value) <= MAX_BYTES and np.isnan(read.mean[-1]) and read.low[0] == -9
    np.testing.assert_allclose(read.mean[:500], rows.mean(0)[:500], rtol=1e-6)
    for text in ("{", "[]", '{"format": 2}', '{"format": 1, "sensors": {"0": {"mean": [1, 2, 3]}}}'):
        onnx.helper.set_model_props(model, {METADATA_KEY: text})
        assert read_training(model, [Sensor((2,))]) == {}


def converted(folder, one, steps, width, **keys):
    network = Network([torch.nn.Flatten()], torch.nn.Linear(width, 2))
    policy = Policy(inputs=(Input((width,)),), network=network, heads=(Continuous(2),)).with_steps(
        [steps], inputs=[one]
    )
    result = bridge.convert(policy, folder / "model.onnx", **keys)
    return result, read_training(onnx.load(result.output), result.behavior.sensors)


def test_statistics_and_bounds_are_traced_back_to_unitys_sensors(tmp_path):
    one = input_of("", Box(low=np.array([-1, -2, -np.inf]), high=np.array([1, 2, 3.0]), dtype=np.dtype("f4")))
    sensors = [{"shape": [1], "key": "1"}, {"shape": [2], "key": "0"}]
    _, training = converted(tmp_path, one, [Normalize([10, 20, 30], [1, 2, 3])], 3, observations=sensors)
    found = [np.array([sensor.mean, sensor.std, sensor.low, sensor.high]) for sensor in training.values()]
    np.testing.assert_equal(found, [[[30], [3], [np.nan], [3]], [[10, 20], [1, 2], [-1, -2], [1, 2]]])


def test_converting_our_own_model_again_keeps_the_record(tmp_path):
    first, _ = converted(tmp_path, Input((3,)), [Normalize([10, 20, 30], [1, 2, 3])], 3)
    split = bridge.convert(first.output, tmp_path / "split.onnx", observations=[{"shape": [1]}, {"shape": [2]}])
    swapped = [{"shape": [2], "key": "obs_1"}, {"shape": [1], "key": "obs_0"}]
    again = bridge.convert(split.output, tmp_path / "again.onnx", observations=swapped, deterministic=True)
    training = read_training(onnx.load(again.output), again.behavior.sensors)
    found = [(sensor.source, sensor.mean.tolist(), sensor.std.tolist()) for sensor in training.values()]
    assert found == [("normalizer", [20, 30], [2, 3]), ("normalizer", [10], [1])]


def test_steps_ahead_of_the_normalizer_are_undone(tmp_path):
    steps = [Affine(0.5, 1.0), Clip(-1, 1.2), Stack(2), Normalize([0, 0, 2, 3], [9, 9, 1, 2])]
    (sensor,) = converted(tmp_path, Input((2,)), steps, 4)[1].values()
    assert (sensor.mean.tolist(), sensor.std.tolist()) == ([2, 4], [2, 4])


@pytest.mark.parametrize("factor", [1, 100])
def test_convert_and_check_compare_a_demo(tmp_path, factor):
    steps = [[writing.observation([8], row * factor, name="Ball")] for row in GAMES["good"][::16]]
    (demo := tmp_path / "game.demo").write_bytes(writing.demo(steps))
    result, _ = converted(tmp_path, Input((8,)), [Normalize(MIXED.mean(0), MIXED.std(0))], 8, behavior=demo)
    again = bridge.convert(result.output, tmp_path / "copy.onnx", behavior=demo)
    for each in (result, again, bridge.check(result.output, behavior=demo)):
        messages = [finding.message for finding in each.findings if finding.code == "observations-differ"]
        assert each.ok and len(messages) == (factor != 1) and all("obs_0 (Ball)" in text for text in messages)


def test_a_recording_stands_in_for_a_normalizer(tmp_path):
    torch.manual_seed(0)
    first, _ = converted(tmp_path, Input((8,)), [], 8)
    rows = GAMES["good"][:40].astype(np.float32)
    actions = bridge.Runner(first.output, deterministic=True).act([rows]).continuous
    np.savez(tmp_path / "episode.npz", obs_0=rows, continuous=actions)
    torch.manual_seed(0)
    (sensor,) = converted(tmp_path, Input((8,)), [], 8, recording=tmp_path / "episode.npz")[1].values()
    assert sensor.source == "recording"
    np.testing.assert_allclose(sensor.mean, rows.mean(0), rtol=1e-4)


@pytest.mark.parametrize(("factor", "mode"), [(1, []), (0.01, []), (0.01, ["--shipped", "--deterministic"])])
def test_validate_compares_and_plots(tmp_path, factor, mode):
    model = onnx.load(path := balancing_model(tmp_path / "ball.onnx"))
    write_training(model, {0: statistics(MIXED * factor)})
    onnx.save(model, path)
    arguments = ["validate", path, "--build", "simulated", "--episodes", 1, "--report", tmp_path / "a.html", *mode]
    done = CliRunner().invoke(app, list(map(str, arguments)))
    assert done.exit_code == 0 and ("observations-differ" in done.stdout) == (factor != 1)
    assert 'alt="obs_0 (VectorSensor_size8)"' in (tmp_path / "a.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("tags", "compression", "stacks", "warns"), [(1, 1, 1, 1), (1, 1, 2, 1), (1, 0, 1, 0), (2, 1, 1, 0)]
)
def test_check_warns_of_a_png_grid_with_one_tag(tmp_path, tags, compression, stacks, warns):
    grid = f"m_GridSize: {{x: 4, y: 1, z: 4}}\nm_DetectableTags: {['a', 'b'][:tags]}\n"
    grid += f"m_CompressionType: {compression}\nm_ObservationStacks: {stacks}"
    prefab = writing.save(tmp_path / "A.prefab", writing.agent(size=0), writing.script(13, 10, writing.GRID, grid))
    model = linear_model(tmp_path / "m.onnx", Behavior((Sensor((tags * stacks, 4, 4)),), BALL.continuous))
    assert [finding.code for finding in bridge.check(model, behavior=prefab).findings].count("grid-one-tag") == warns


def test_a_normalizer_after_joined_inputs_is_traced_to_each(tmp_path):
    policy = Policy(inputs=(Input((3,)),), network=Network([torch.nn.Linear(3, 2)]), heads=(Continuous(2),))
    policy = policy.with_steps([[Normalize([10, 20, 30], 1)]])
    policy = policy.with_steps([[], []], inputs=[Input((1,), "0"), Input((2,), "1")], join=[1, 0])
    result = bridge.convert(policy, tmp_path / "model.onnx")
    training = read_training(onnx.load(result.output), result.behavior.sensors)
    assert [sensor.mean.tolist() for sensor in training.values()] == [[30], [10, 20]]
