"""Scores and findings, against games whose outcome is known."""

import inspect
import struct

import numpy as np
import pytest
import typer

from bridge import contract
from bridge.behavior import Behavior, Sensor
from bridge.cli import app
from bridge.errors import InputError
from bridge.profile import Validation
from bridge.unity.player import envs
from bridge.unity.probe.wire import side_messages
from bridge.unity.simulated.client import Client
from bridge.validate import validate
from bridge.validate.models import LoadedModel
from bridge.validate.run import ValidationRun, summarize
from bridge.validate.scores import BehaviorLog
from tests.unity.simulated import faulty
from tests.unity.simulated.scripted import ScriptedGame, Team, editor, floats, pngs
from tests.validate.models import BALL, Graph, balancing_model, codes, linear_model

ONE = Behavior((Sensor((1,)),), continuous=1)
CHOOSING = Behavior((Sensor((1,)),), branches=(2, 3))


@pytest.fixture
def model(tmp_path):
    return lambda behavior=ONE, name="model", **options: linear_model(tmp_path / f"{name}.onnx", behavior, **options)


def play(models, *teams, episodes=2, **options):
    with editor(ScriptedGame(*teams)) as port:
        return validate(models, editor=True, port=port, episodes=episodes, **options)


def test_a_good_model_beats_random_actions_in_the_simulated_player(tmp_path):
    calls = []
    result = validate(
        balancing_model(tmp_path / "ball.onnx"),
        "simulated",
        episodes=12,
        min_mean_reward=19,
        baseline=True,
        progress=lambda *call: calls.append(call),
    )
    assert result.ok and result.simulated and not result.findings
    assert (result.episodes, result.mean_reward, result.mean_episode_length) == (12, pytest.approx(20), 200)
    assert result.behaviors[0].interrupted == 12
    assert 0 < 5 * result.random_mean_reward < result.mean_reward
    assert calls[0] == (0, 24) and calls[-1] == (24, 24) and calls == sorted(calls)


def test_a_fault_of_the_player_is_a_finding_and_cameras_are_suspected(model, tmp_path):
    seeing = model(Behavior((Sensor((3, 4, 5)),), continuous=1))
    options = {"build": faulty.build(tmp_path), "player_args": ["--fault", "exit-at-start"]}
    result = validate(seeing, **options)
    assert codes(result) == ["player-exited", "camera-without-graphics"]
    assert (result.exit_status, result.episodes, result.mean_reward, result.simulated) == (1, 0, None, False)
    assert codes(validate(seeing, **options, graphics=True)) == ["player-exited"]


@pytest.mark.parametrize(("name", "found"), [("GridSensor-OneHot", []), ("CameraSensor", ["camera-without-graphics"])])
def test_only_an_image_that_is_rendered_needs_graphics(model, name, found):
    seeing = LoadedModel.load(model(Behavior((Sensor((3, 4, 5)),), continuous=1)), deterministic=False)
    agent = Behavior((Sensor((3, 4, 5), name),), continuous=1)
    run = ValidationRun(behaviors={"Agent": agent}, logs={"Agent": BehaviorLog("Agent", agent, seeing, episodes=1)})
    assert codes(summarize(run, {None: seeing}, Validation.from_arguments({"build": "Game"}))) == found


def test_a_player_that_goes_away_does_not_hide_that_the_model_fits_nothing(model, tmp_path):
    result = validate(model(), faulty.build(tmp_path), player_args=["--fault", "exit-in-step"])
    assert codes(result) == ["player-exited", "behavior-mismatch"] and result.simulated


@pytest.mark.parametrize("rests", [False, True])
def test_memory_follows_each_agent_and_ends_with_its_episode(model, rests):
    team = Team(lengths=(2, 3), rests=rests)
    result = play(model(counting=True), team, episodes=6)
    assert np.ravel(team.received[0])[:6].tolist() == [0, 1, 0, 1, 0, 1]
    assert np.ravel(team.received[1])[:6].tolist() == [0, 1, 2, 0, 1, 2]
    assert result.behaviors[0].rewards == result.behaviors[0].lengths
    assert set(result.behaviors[0].lengths) == {2, 3}


def test_short_episodes_do_not_crowd_out_long_ones(model):
    result = play(model(), Team(lengths=(1, 9)))
    assert (result.episodes, result.mean_reward, result.reward_std) == (2, 5, 4)


def test_group_rewards_count_and_are_shown_apart(model):
    (score,) = play(model(), Team(group_reward=0.5)).behaviors
    assert (score.mean_reward, score.mean_group_reward) == (3.5, 0.5)


def test_later_episodes_stand_in_for_one_that_never_ends(model):
    result = play(model(), Team(lengths=(None, 2)), max_steps=10)
    assert result.ok and result.episodes == 2 and codes(result) == ["episodes-replaced"]


def test_episodes_that_never_end_fail(model):
    result = play(model(), Team(lengths=(None,)), max_steps=10, min_mean_reward=0)
    assert codes(result) == ["episodes-unfinished"] and result.steps == 10


@pytest.mark.parametrize(("minimum", "status"), [(0.7, 0), (0.7001, 1), (-1, 0), (None, 0)])
def test_the_minimum_decides(model, minimum, status):
    assert play(model(), Team(lengths=(1,), reward=0.7), min_mean_reward=minimum).exit_status == status


def test_each_behavior_and_team_gets_its_model_however_late(model):
    teams = Team("A?team=0"), Team("A?team=1"), Team("B?team=0", start=30, reward=-1), Team("C?team=0")
    models = {name: model(name=str(n), bias=n / 4) for n, name in enumerate(["A", "A?team=1", "B"], 1)}
    result = play(models, *teams, min_mean_reward=0)
    assert [team.received[0][0] for team in teams] == [[0.25], [0.5], [0.75], [0]]
    assert [score.mean_reward for score in result.behaviors] == [3, 3, -3]
    assert (result.episodes, result.mean_reward) == (6, 1)
    assert codes(result) == ["low-reward", "behavior-not-played"]
    assert "B?team=0" in result.findings[0].message and "C?team=0" in result.findings[1].message


def test_a_lone_model_plays_every_team_of_the_behavior_that_it_fits(model):
    result = play(model(), Team("Other?team=0", continuous=2), Team("A?team=0", start=5), Team("A?team=1", start=5))
    assert [score.name for score in result.behaviors] == ["A?team=0", "A?team=1"]


def test_a_model_that_fits_several_behaviors_needs_a_name(model):
    with pytest.raises(InputError, match=r"A, B.*`behavior_name`"):
        play(model(), Team("A?team=0"), Team("B?team=0"))
    assert play(model(), Team("A?team=0"), Team("B?team=0"), behavior_name="B").behaviors[0].name == "B?team=0"


def test_an_unknown_name_gets_the_players_names(model):
    with pytest.raises(InputError, match=r"named Agnet.*Agent\?team=0"):
        play(model(), Team(), behavior_name="Agnet", max_steps=5)


def test_a_player_that_steps_without_agents_fails(model):
    assert codes(play(model(), max_steps=5)) == ["player-no-agents"]


@pytest.mark.parametrize("name", [None, "Agent"])
@pytest.mark.parametrize(
    "team",
    [
        Team(continuous=2),
        Team(branches=(2,)),
        Team(observations=(floats([1, 2]),)),
    ],
)
def test_a_model_for_another_agent_fails_with_both_descriptions(model, team, name):
    result = play(model(), team, behavior_name=name, max_steps=5)
    assert codes(result) == ["behavior-mismatch"] and result.exit_status == 1
    assert "The model has sensors: vector [1]" in result.findings[0].message
    assert "does not fit Agent.\n    The agent has sensors" in result.findings[0].message


@pytest.mark.parametrize(("masked", "taken", "found"), [(True, [0, 1], []), (False, [1, 2], ["masked-action"])])
def test_masks_reach_the_model_and_breaking_them_fails(model, masked, taken, found):
    team = Team(continuous=0, branches=(2, 3), forbidden=(0, 1, 0, 0, 1))
    result = play(model(CHOOSING, bias=[0, 1, 0, 1, 2], masked=masked), team)
    assert team.received[0] == [taken] * 6 and codes(result) == found
    assert [counts[index] for counts, index in zip(result.behaviors[0].branch_counts, taken, strict=True)] == [6, 6]


def test_random_actions_keep_to_the_masks_and_the_models_bounds(model):
    team = Team(branches=(2, 3), forbidden=(0, 1, 0, 0, 1), lengths=(40,))
    hybrid = model(Behavior(ONE.sensors, 1, (2, 3)), std=1, clip=(2, 10))
    result = play(hybrid, team, episodes=1, baseline=True)
    values, first, second = np.transpose(team.received[0][40:])
    assert result.behaviors[0].continuous_actions[0].span == (2, 10)
    assert codes(result) == ["no-better-than-random"]  # This game pays any action the same.
    assert 2 <= values.min() < 4 and 8 < values.max() <= 10
    assert (set(first), set(second)) == ({0}, {0, 1})


def test_the_bounds_of_a_model_without_noise_are_found_too(model):
    result = play(model(weights=[[5]], clip=(0, 8)), Team())
    assert result.behaviors[0].continuous_actions[0].bounds == (0, 8) and not result.findings


def test_actions_are_sent_unclipped_and_their_histogram_is_exact(model):
    team = Team(lengths=(300,))
    result = play(model(counting=True, bias=-20.5), team, episodes=1)
    (action,) = result.behaviors[0].continuous_actions
    assert (action.min, action.max, action.mean, action.bounds) == (-20.5, 278.5, 129, (-1, 1))
    assert list(action.counts) == np.histogram(team.received[0], 64, (-512, 512))[0].tolist()
    assert codes(result) == ["action-range"]


def test_nan_actions_never_reach_the_game(model):
    team = Team()
    assert codes(play(model(bias=np.nan), team)) == ["unusable-action"] and not team.received


def test_sampling_follows_the_seed_unless_deterministic(model):
    def actions(**options):
        team = Team()
        play(model(std=0.1), team, **options)
        return team.received[0]

    assert actions(seed=1) == actions(seed=1) != actions(seed=2)
    assert actions(deterministic=True) == [[0]] * 6


def test_seed_time_scale_and_parameters_arrive_before_the_first_episode(model):
    game, messages = ScriptedGame(Team()), []

    class Listening(Client):
        def exchange(self, message):
            answer = super().exchange(message)
            messages.extend(side_messages(answer.rl_input.side_channel))
            return answer

    with editor(game, client=Listening) as port:
        options = {"seed": 7, "time_scale": 2.5, "environment_parameters": {"mass": 0.5}}
        result = validate(model(), editor=True, port=port, episodes=1, **options)
    assert (game.seed, game.parameters) == (result.seed, result.environment_parameters) == (7, {"mass": 0.5})
    assert (envs.EngineConfigurationChannel().channel_id, struct.pack("<if", 2, result.time_scale)) in messages
    assert envs.DefaultTrainingAnalyticsSideChannel.CHANNEL_ID not in dict(messages)


def test_a_picture_reaches_the_model_the_right_way_round(model):
    picture = np.arange(60, dtype=np.uint8).reshape(3, 4, 5)
    raw = floats(picture.transpose(1, 2, 0) / 255, (3, 4, 5), (1, 2, 2))
    team = Team(observations=(pngs(picture, (3, 4, 5), (1, 2, 2)), raw), continuous=120)
    result = play(model(Behavior((Sensor((3, 4, 5)),) * 2, 120), weights=np.eye(120)), team)
    np.testing.assert_allclose(team.received[0][0], np.tile(picture.ravel() / 255, 2), atol=1e-7)
    assert codes(result) == ["scrambled-image"]


def test_a_format_2_model_takes_its_branches_from_the_player(tmp_path):
    graph = Graph()
    graph.op("MatMul", contract.VECTOR_OBSERVATION, np.eye(5), name=contract.LEGACY_ACTION)
    constants = {contract.VERSION_NUMBER: [2], contract.MEMORY_SIZE: [0]}
    constants |= {contract.LEGACY_ACTION_SHAPE: [5], contract.LEGACY_IS_CONTINUOUS: [0]}
    path = graph.save(tmp_path / "old.onnx", {contract.VECTOR_OBSERVATION: (5,)}, [contract.LEGACY_ACTION], constants)
    team = Team(observations=(floats([0, 50, 0]), floats([0, 50])), continuous=0, branches=(2, 3))
    assert play(path, team).ok and team.received[0] == [[1, 2]] * 6


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"build": None}, "`build`"),
        ({"editor": True}, "`editor`"),
        ({"build": "no/such/build"}, "does not exist"),
        ({"episodes": 0}, "`episodes`"),
        ({"episodes": 2.5}, "`episodes`"),
        ({"seed": 2**31}, "`seed`"),
        ({"timeout": 0}, "`timeout`"),
        ({"port": 70000}, "`port`"),
        ({"time_scale": float("inf")}, "`time_scale`"),
        ({"min_mean_reward": float("nan")}, "`min_mean_reward`"),
        ({"environment_parameters": {"größe": 1}}, "ASCII"),
        ({"environment_parameters": {"size": "big"}}, "size"),
        ({"model": {}}, "no model"),
        ({"model": {"A": "a.onnx"}, "behavior_name": "A"}, "`behavior_name`"),
        ({"model": "missing.onnx"}, "missing.onnx"),
        ({"model": __file__}, "not an ONNX file"),
    ],
)
def test_bad_arguments_are_named(model, options, words):
    with pytest.raises(InputError, match=words):
        validate(**{"model": model(BALL), "build": "simulated"} | options)


def test_a_sensor_that_the_model_ignores_is_a_warning_and_an_exact_fit_comes_first(model):
    team = Team(observations=(floats([1]), floats([1])))
    result = play(model(), team)
    assert result.ok and codes(result) == ["sensor-ignored"]
    assert [score.name for score in play(model(), team, Team("Exact?team=0")).behaviors] == ["Exact?team=0"]


def test_the_function_and_the_command_take_every_setting_with_its_default():
    function = inspect.signature(validate).parameters
    command = {option.opts[0]: option.default for option in typer.main.get_command(app).commands["validate"].params}
    settings = Validation.from_arguments({"build": "Game"}, command_line=True)
    for name in Validation.model_fields.keys() - {"build"}:
        default = getattr(settings, name) or None
        assert (function[name].default or None) == (command[settings.option(name)] or None) == default, name


def test_numpy_numbers_and_paths_are_arguments_too(tmp_path):
    given = {"build": tmp_path, "episodes": np.int64(3), "timeout": np.float32(2), "player_args": [tmp_path]}
    settings = Validation.from_arguments(given)
    assert (settings.episodes, settings.timeout, settings.player_args) == (3, 2, (str(tmp_path),))


@pytest.mark.parametrize(("memory", "rests", "warns"), [(True, True, True), (True, False, False), (False, True, False)])
def test_an_agent_that_ends_without_deciding_would_keep_memory_in_the_game(model, memory, rests, warns):
    result = play(model(counting=memory, clip=(-9, 9), std=0.1), Team(lengths=(2, 3), rests=rests), episodes=4)
    assert result.ok and codes(result) == (["memory-not-reset"] if warns else [])


def test_the_simulated_player_shows_that_sign_at_a_longer_period_and_scores_the_same(model):
    remembering = model(BALL, counting=True, std=0.1, clip=(-1, 1))
    options = {"episodes": 20, "deterministic": True}
    every_step = validate(remembering, "simulated", **options)
    late = validate(remembering, "simulated", player_args=["--decision-period=5"], **options)
    assert (codes(every_step), codes(late)) == ([], ["memory-not-reset"])
    assert late.behaviors[0].rewards == every_step.behaviors[0].rewards


@pytest.mark.parametrize(
    ("version", "noise", "deterministic", "warns"),
    [
        ("2.0.1", True, True, True),
        ("2.1.0-exp.1", True, True, True),
        ("2.3.0-exp.3", True, True, False),
        ("2.0.1", True, False, False),
        ("2.0.1", False, True, False),
    ],
)
def test_greedy_actions_need_the_deterministic_inference_box(model, tmp_path, version, noise, deterministic, warns):
    graph, sensor = Graph(), contract.observation(0)
    outputs = [graph.op("Identity", sensor, name=name) for name in contract.output_shapes(ONE, 0)]
    path = (
        model(std=0.1)
        if noise
        else graph.save(tmp_path / "m.onnx", {sensor: (1,)}, outputs, contract.constants(ONE, 0))
    )
    with editor(ScriptedGame(Team()), package_version=version) as port:
        result = validate(path, editor=True, port=port, episodes=1, deterministic=deterministic)
    assert codes(result) == (["no-deterministic-box"] if warns else [])


@pytest.mark.parametrize(("asked", "ran"), [(0.5, 1), (500, 100), (100, 100)])
def test_a_time_scale_that_unity_would_change_is_reported(model, asked, ran):
    result = play(model(), Team(), time_scale=asked)
    assert result.time_scale == ran and codes(result) == (["time-scale-limited"] if asked != ran else [])


def test_a_grid_with_one_tag_gives_the_model_what_the_game_does_and_warns(model):
    cells = np.zeros((3, 2, 2), np.uint8)
    cells[0, 0, 0] = 255
    team = Team(observations=({**pngs(cells, (1, 2, 2), (1, 2, 2)), "name": "Food-OneHot"},))
    result = play(model(Behavior((Sensor((1, 2, 2)),), 1), weights=np.ones((4, 1))), team)
    assert team.received[0][0] == [1] and codes(result) == ["grid-one-tag"]
