"""`validate --shipped`, against the simulated player and against players that only write events."""

import json
import sys

import pytest
from typer.testing import CliRunner

from bridge.behavior import Behavior, Sensor
from bridge.cli import app
from bridge.errors import InputError
from bridge.validate import validate
from tests.unity_templates.csharp import executable
from tests.validate.models import BALANCING, BALL, balancing_model, codes, linear_model
from tests.validate.recorded import play, save

HELLO = "hello 1 3.0.0 sentis-2.1.0"
AGENT = "agent 0 Ball?team=0 ab 1 5"
SCRIPTED = """
import pathlib, shutil, sys, time
assert "--mlagents-port" not in sys.argv
folder = pathlib.Path(sys.argv[sys.argv.index("--mlagents-bridge-shipped") + 1]).parent
shutil.copytree(sys.argv[1], folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.txt"))
print("The last line of the log", flush=True)
for line in pathlib.Path(sys.argv[1], "lines.txt").read_text().splitlines():
    if line == "exit":
        sys.exit(7)
    if line == "wait":
        time.sleep(0.3)
    with open(folder / "events.txt", "a", newline="") as events:
        events.write(line.replace(" ", "\\t") + "\\r\\n")
while not (folder / "stop").exists():
    time.sleep(0.01)
"""


@pytest.fixture
def scripted(tmp_path):
    """Validates in a player that hands over one demo for each list of episode lengths, and writes these lines."""
    model = linear_model(tmp_path / "ball.onnx", BALL, BALANCING, std=0.1, clip=(-1, 1))

    def run(lines, *lengths, **options):
        folder = tmp_path / "script"
        folder.mkdir()
        for number, own in enumerate(lengths):
            save(folder / f"{number}.demo", play(model, own), BALL, "Ball?team=0")
        (folder / "lines.txt").write_text("\n".join(lines))
        (tmp_path / "player.py").write_text(SCRIPTED)
        build = executable(tmp_path / "Game", sys.executable, "-S", str(tmp_path / "player.py"), str(folder))
        return validate(model, build, shipped=True, **{"episodes": 2} | options)

    return run


@pytest.fixture
def remembering(tmp_path):
    return linear_model(tmp_path / "memory.onnx", BALL, bias=-2.5, counting=True, std=0.01, clip=(-9, 9))


def test_a_good_model_passes_with_progress_json_and_a_report(tmp_path):
    arguments = ["validate", balancing_model(tmp_path / "a.onnx"), "--build", "simulated", "--shipped", "--episodes", 3]
    arguments += ["--deterministic", "--baseline", "--json", "--report", tmp_path / "a.html"]
    done = CliRunner().invoke(app, list(map(str, arguments)))
    (result,) = json.loads(done.stdout)["results"]
    assert (done.exit_code, result["findings"], result["mode"], result["simulated"]) == (0, [], "shipped", True)
    assert (result["episodes"], result["mean_reward"]) == (3, pytest.approx(20)) and result["random_mean_reward"] < 5
    assert (result["replays"][0]["compared"], result["replays"][0]["differing"]) == (600, 0)
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "simulated player" in page and "all 600 decisions" in page


@pytest.mark.parametrize("deterministic", [False, True])
def test_memory_fails_at_the_default_period_with_the_cause(remembering, deterministic):
    result = validate(remembering, "simulated", shipped=True, deterministic=deterministic)
    (error,) = [finding for finding in result.findings if finding.severity == "error"]
    assert "memory kept across episodes" in error.message and "RequestDecision" in error.message
    assert result.episodes == 24


@pytest.mark.parametrize(
    ("argument", "deterministic", "found"),
    [("--decision-period=1", True, []), ("--decide-at-start", False, ["actions-not-compared"])],
)
def test_memory_passes_where_an_episode_begins_with_a_decision(remembering, argument, deterministic, found):
    calls = []
    options = {"deterministic": deterministic, "player_args": [argument], "progress": lambda *call: calls.append(call)}
    result = validate(remembering, "simulated", shipped=True, **options)
    assert codes(result) == found and calls == sorted(calls) and calls[-1] == (24, 24)


def test_a_model_for_another_agent_is_a_mismatch(tmp_path):
    model = linear_model(tmp_path / "m.onnx", Behavior((Sensor((5,)),), 2))
    assert codes(validate(model, "simulated", shipped=True)) == ["behavior-mismatch"]


def test_an_unknown_name_gets_the_games_names(remembering):
    with pytest.raises(InputError, match=r"named Bal\. It has: 3DBall\?team=0"):
        validate(remembering, "simulated", shipped=True, behavior_name="Bal", max_steps=10)


def test_the_first_episodes_to_start_are_scored(scripted):
    lines = [HELLO, AGENT, "agent 1 Ball?team=0 ab 1 5", "other Rival?team=1", "future kind"]
    result = scripted([*lines, "episode 0", "episode 0", "wait", "episode 1"], [1, 2], [9])
    assert result.behaviors[0].rewards == (1, 9) and codes(result) == ["behavior-not-played"]
    assert (result.simulated, result.engine, result.package_version) == (False, "sentis-2.1.0", "3.0.0")


@pytest.mark.parametrize(("line", "code"), [("gone 1", "episodes-partial"), ("step 50", "episodes-replaced")])
def test_later_episodes_stand_in_for_one_that_is_lost_or_endless(scripted, line, code):
    lines = [HELLO, AGENT, "agent 1 Ball?team=0 ab 1 5", "episode 0", "episode 0", "wait", "wait", line]
    result = scripted(lines, [1, 2], max_steps=10)
    assert result.ok and result.behaviors[0].rewards == (1, 2) and codes(result) == [code]


@pytest.mark.parametrize(
    ("lines", "code", "words"),
    [
        ([], "probe-missing", "unity install"),
        (["exit"], "player-exited", "exit code is 7"),
        ([HELLO, AGENT, "exit"], "player-exited", "The last line of the log"),
        ([HELLO], "player-no-agents", "No agent appeared"),
        ([HELLO, AGENT, "step 3"], "player-timeout", "`timeout`"),
        ([HELLO, AGENT, "wait", "wait", "step 99999"], "episodes-unfinished", "Only 0 of 2"),
        ([HELLO, "error model-missing ab"], "model-not-prepared", "unity build PROJECT --model"),
        ([HELLO, "error engine No such layer"], "engine-failed", "No such layer"),
        (["hello 2 x y"], "probe-protocol", "version 2"),
        ([HELLO, "episode 5"], "probe-protocol", "episode"),
        ([HELLO, AGENT, "episode 0", "episode 0"], "player-protocol", "cannot be read"),
    ],
)
def test_a_fault_of_the_player_is_a_finding(scripted, lines, code, words):
    waits = code in ("probe-missing", "player-no-agents", "player-timeout")
    result = scripted(lines, timeout=1.5 if waits else 60)
    assert result.exit_status == 1 and codes(result) == [code] and words in result.findings[0].message


def test_several_behaviors_need_a_name(scripted):
    with pytest.raises(InputError, match=r"A,B.*`behavior_name`"):
        scripted([HELLO, "error several-behaviors A,B"])


@pytest.mark.parametrize("option", [{"in_engine": True}, {"environment_parameters": {"gravity": 1}}])
def test_what_needs_a_connection_is_refused(remembering, option):
    with pytest.raises(InputError, match=f"`shipped` or `{next(iter(option))}`"):
        validate(remembering, "simulated", shipped=True, **option)
