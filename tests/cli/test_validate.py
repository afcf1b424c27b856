import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import bridge
from bridge.behavior import Behavior, Sensor
from bridge.cli import app
from bridge.validate import validate_many
from tests.paths import ROOT
from tests.unity.simulated.scripted import ScriptedGame, Team, editor
from tests.validate.models import BALL, balancing_model, linear_model


def run(*arguments):
    return CliRunner().invoke(app, ["validate", *map(str, arguments)])


@pytest.fixture
def idle(tmp_path):
    """Drops its ball within a few dozen steps."""
    return linear_model(tmp_path / "lr=0.1.onnx", BALL)


def test_json_is_all_that_is_printed_and_torch_is_not_needed(tmp_path):
    start = "import sys; sys.modules['torch'] = None; import bridge.cli; bridge.cli.main()"
    arguments = [balancing_model(tmp_path / "a.onnx"), "--build", "simulated", "--episodes", "3", "--in-engine"]
    done = subprocess.run(
        [sys.executable, "-c", start, "validate", *arguments, "--json"], cwd=ROOT, capture_output=True
    )
    (result,) = json.loads(done.stdout)["results"]
    assert (done.returncode, done.stderr) == (0, b"")
    assert (result["episodes"], result["mean_reward"], result["simulated"]) == (3, pytest.approx(20), True)
    assert [row["compared"] for row in result["engine_differences"]] == [2400, 2400]


def test_a_low_score_fails_and_the_text_says_what_ran_where(idle, tmp_path):
    done = run(idle, "--build", "simulated", "--min-mean-reward", 10, "--report", tmp_path / "page.html")
    assert done.exit_code == 1
    for words in ("simulated player", "onnxruntime, not in Unity's engine", "low-reward", "seed 0, time scale 20"):
        assert words in done.stdout and words.replace("'", "&#39;") in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("flag", "code"), [("--engine-error=0.05", "engine-mismatch"), ("--no-probe", "probe-missing")]
)
def test_the_simulated_engine_can_be_told_to_go_wrong(idle, flag, code):
    done = run(idle, "--build", "simulated", "--episodes", 1, "--in-engine", f"--player-arg={flag}")
    assert done.exit_code == 1 and f"error [{code}]" in done.stdout


def test_a_folder_is_ranked_and_a_low_score_is_not_a_failure_to_play(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    (tmp_path / "lr=1").mkdir()
    linear_model(tmp_path / "lr=1/m-1.onnx", BALL)
    for step in (2, 10):
        balancing_model(tmp_path / f"lr=1/m-{step}.onnx")
    (tmp_path / "lr=1/m-3.onnx").write_text("half a model")
    options = ["--build", "simulated", "--episodes", 6, "--min-mean-reward", 10, "--deterministic"]
    done = run("lr=1/*", *options, "--report", "page.html")
    lines = done.stdout.splitlines()
    assert [line.split()[:2] for line in lines[2:4]] == [["1", "winner"], ["1", "tied"]]
    assert "below minimum" in lines[4] and max(map(len, lines)) <= 80 and done.exit_code == 2
    ending = " ".join(lines[-4:])
    assert "2 passed; 1 below the minimum; 1 failed" in ending
    assert "m-10.onnx, with a mean reward of 20. But it cannot be told apart from lr=1" in ending
    assert "Mean reward by step" in (tmp_path / "page.html").read_text("utf-8")


def test_a_folder_may_be_named_for_a_behavior_and_a_wrong_build_is_said_once(idle):
    done = run(f"3DBall={idle.parent}", "--build", "simulated", "--episodes", 1, "--json")
    (result,) = json.loads(done.stdout)["results"]
    assert (result["input"], result["rank"], result["winner"]) == (str(idle), 1, True)
    with pytest.raises(bridge.InputError, match="does not exist"):
        validate_many(idle.parent, "no-such-build")
    with pytest.raises(bridge.InputError, match="epsiodes"):
        validate_many(idle.parent, "simulated", epsiodes=3)


def test_an_environment_parameter_changes_the_simulated_game(idle):
    done = run(idle, "--build", "simulated", "--episodes", 3, "--env-param", "gravity=1e5", "--json")
    assert json.loads(done.stdout)["results"][0]["mean_episode_length"] == 1


def test_models_are_named_by_behavior_and_team_and_a_failed_report_keeps_the_scores(tmp_path, caplog):
    one = Behavior((Sensor((1,)),), continuous=1)
    first, second = (linear_model(tmp_path / f"n={n}.onnx", one, bias=n) for n in (0.25, 0.5))
    teams = Team("A?team=0"), Team("A?team=1")
    with editor(ScriptedGame(*teams)) as port:
        options = ["--editor", "--port", port, "--episodes", 1, "--report", first / "page.html"]
        done = run(f"A={first}", f"A?team=1={second}", *options)
    assert [team.received[0][0] for team in teams] == [[0.25], [0.5]]
    assert "Press Play" in caplog.text and f"3 over 1 episode for {second}" in done.stdout
    assert done.exit_code == 2 and "cannot-write" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["a.onnx", "B=b.onnx"], "NAME=a.onnx"),
        (["A=*.onnx", "B=b.onnx"], "alone"),
        (["nothing/*.onnx"], "no .onnx file"),
        (["A=a.onnx", "A=b.onnx"], "two models"),
        (["a.onnx", "--env-param", "gravity"], "gravity=9.8"),
        (["a.onnx", "--env-param", "3"], "--env-param"),
        (["a.onnx", "--time-scale", "0"], "--time-scale is 0"),
        (["a.onnx", "--env-param", "mass=nan"], "--env-param mass is nan"),
        (["a.onnx", "--editor"], "--build"),
        (["a.onnx", "--report", "a.onnx"], ".html"),
        (["runs/lr=0.1/a.onnx"], "lr=0.1"),
    ],
)
def test_bad_usage_has_status_2_and_the_fix(arguments, words):
    done = run(*arguments, "--build", "simulated")
    assert done.exit_code == 2 and words in done.stderr
