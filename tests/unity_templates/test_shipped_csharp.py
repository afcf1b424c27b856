"""The real C# of `--shipped` and of the memory cure, read by the Python side. ML-Agents around it is a stand-in."""

import hashlib
import json
import subprocess

import pytest

from bridge.unity.editor import build_player
from bridge.unity.shipped import PROTOCOL, SHIPPED_FLAG, ShippedEvents
from tests.unity_templates import csharp

MODEL = csharp.toy_model({"obs_0": [8]}, {"continuous_actions": "obs_0"})
DIGEST = hashlib.sha256(MODEL).hexdigest()


@pytest.fixture
def ship(stand_in_editor, compiled, tmp_path):
    """Builds a scene with MODEL, and lets the player play it by itself."""

    def play(scene, *, version="3.0.0", behavior="", digest=DIGEST, **settings):
        project, editor = stand_in_editor(version)
        (project / "Assets" / "Main.unity").write_text(scene)
        (tmp_path / "m.onnx").write_bytes(MODEL)
        build_player(project, tmp_path / "Game.x86_64", models=[tmp_path / "m.onnx"], platform="linux", unity=editor)
        assert [path.name for path in (project / "Assets").iterdir()] == ["Main.unity"]
        job = {"protocol": PROTOCOL, "episodes": 3, "models": [{"behavior": behavior, "sha256": digest}], **settings}
        (tmp_path / "job.json").write_text(json.dumps(job))
        command = [csharp.DOTNET, compiled(version, editor=False), "-dataPath", tmp_path / "Game_Data"]
        subprocess.run(
            [*command, "-scene", project / "Assets/Main.unity", SHIPPED_FLAG, tmp_path / "job.json"], check=True
        )
        events = ShippedEvents(tmp_path)
        events.read()
        return events

    return play


@pytest.mark.parametrize("version", csharp.VERSIONS)
def test_the_built_in_model_plays_from_the_first_decision_and_the_player_quits(ship, tmp_path, version):
    events = ship("Ball 8 period=1\n", version=version, deterministic=True)
    (agent,) = events.agents.values()
    assert (events.runtime, events.error) == (csharp.VERSIONS[version], None)
    assert (agent.behavior, agent.episodes, agent.deterministic) == ("Ball?team=0", 3, version != "2.0.1")
    assert (tmp_path / "0.demo").read_text() == "mm.mm.mm.m"


def test_an_agent_decides_late_unless_its_period_is_one_or_it_has_the_cure(ship):
    events = ship("Ball 8\nBall 8 period=1\nBall 8 cured\n")
    assert [agent.decides_late for agent in events.agents.values()] == [True, False, False]


def test_a_team_without_a_model_plays_as_it_ships(ship):
    events = ship("Ball 8\nBall 8 team=1\n", behavior="Ball?team=1")
    assert ([agent.behavior for agent in events.agents.values()], events.others) == (["Ball?team=1"], ["Ball?team=0"])


@pytest.mark.parametrize(
    ("scene", "options", "error"),
    [
        ("Ball 8\n", {"digest": "0" * 64}, ("model-missing", "0" * 64)),
        ("Ball 8\nGoalie 4\n", {}, ("several-behaviors", "Ball,Goalie")),
        ("Ball 8\n", {"protocol": 99}, ("job", "it is in version 99 of the protocol")),
    ],
)
def test_a_fault_is_reported_and_ends_the_run(ship, scene, options, error):
    events = ship(scene, **options)
    assert (events.error, events.agents) == (error, {})
