"""`unity check` and `unity build` against the package's real Editor code. The Editor around it is a stand-in."""

import json
import subprocess

import numpy as np
import pytest
from typer.testing import CliRunner

from bridge.cli import app
from bridge.errors import PlayerError
from bridge.unity.editor import build_player, check_in_editor
from bridge.unity.probe import PROBE_FLAG, Probe
from tests.unity_templates.csharp import VERSIONS, play, toy_model


def model(path, size=8, **more):
    path.write_bytes(toy_model({"obs_0": [size]}, {"continuous_actions": "obs_0"}, **more))
    return path


def summary(result):
    return [(finding.code, finding.severity) for finding in result.findings]


@pytest.mark.parametrize("version", VERSIONS)
def test_check_gives_each_model_its_own_verdict(stand_in_editor, tmp_path, version):
    project, editor = stand_in_editor(version)
    (project / "Assets" / "Main.unity").write_text("Ball 8\nBall 8\n")
    (project / "Assets" / "Disabled.unity").write_text("Other 1\n")
    (tmp_path / "damaged.onnx").write_text("no model")
    (tmp_path / "throws.onnx").write_bytes(toy_model({}))
    models = [
        model(tmp_path / "fits.onnx"),
        tmp_path / "absent.onnx",
        model(tmp_path / "wide.onnx", 9),
        tmp_path / "damaged.onnx",
        tmp_path / "throws.onnx",
        model(tmp_path / "warns.onnx", warning="alpha is ignored"),
        model(tmp_path / "layout.onnx", warning="not natively in this layout"),
    ]
    results = check_in_editor(project, models, unity=editor)
    passed = ("unity-model-check", "note")
    assert [summary(result) for result in results] == [
        [passed],
        [("missing-file", "error")],
        [("unity-model-check", "error")],
        [("unity-import", "error")],
        [("unity-model-check", "error")],
        [("unity-import", "warning"), passed],
        [("unity-import", "error"), passed],
    ]
    assert "9 is not 8" in results[2].findings[0].message
    assert results[2].findings[0].runtimes == (VERSIONS[version],)
    assert sorted(path.name for path in (project / "Assets").iterdir()) == ["Disabled.unity", "Main.unity"]


def test_check_chooses_among_behaviors_or_says_that_it_cannot(stand_in_editor, tmp_path):
    project, editor = stand_in_editor("3.0.0")
    named, other = model(tmp_path / "Goalie.onnx", 4), model(tmp_path / "final.onnx")
    assert "there is no agent" in check_in_editor(project, [other], unity=editor)[0].findings[0].message
    (project / "Assets" / "Main.unity").write_text("Striker 8\nGoalie 4\n")
    (project / "Assets" / "Striker.prefab").write_text("Striker 8\n")
    first, second = check_in_editor(project, [named, other], unity=editor)
    assert first.ok
    assert summary(second) == [("unity-no-agent", "error")]
    assert "Goalie, Striker" in second.findings[0].message
    for choice in (["--behavior-name", "Striker"], ["--behavior", "Assets/Striker.prefab"]):
        arguments = ["unity", "check", str(project), str(other), str(named), "--unity", str(editor), "--json", *choice]
        run = CliRunner().invoke(app, arguments)
        assert (run.exit_code, [row["ok"] for row in json.loads(run.stdout)["results"]]) == (1, [True, False])


@pytest.mark.parametrize(
    ("version", "platform", "data"),
    [("3.0.0", "linux", "{}_Data"), ("4.0.0", "macos", "{}.app/Contents"), ("2.0.1", "windows", "{}_Data")],
)
def test_a_build_answers_for_the_models_of_that_build(stand_in_editor, compiled, tmp_path, version, platform, data):
    project, editor = stand_in_editor(version)
    (project / "Assets" / "Main.unity").write_text("Ball 8\n")
    old, new = model(tmp_path / "old.onnx", 7), model(tmp_path / "new.onnx")
    for each in (old, new):
        result = build_player(project, tmp_path / "out", models=[each], platform=platform, unity=editor)
    assert result.ok
    data_path = tmp_path / "out" / data.format(project.name)
    with play(compiled(version, editor=False), "-dataPath", data_path, PROBE_FLAG) as game:
        probe = Probe(game.exchange)
        assert probe.runtime == result.runtime == VERSIONS[version]
        outputs = probe.load(new.read_bytes(), "new").run({"obs_0": np.ones((1, 8))}, ["continuous_actions"])
        assert outputs["continuous_actions"].sum() == 8
        if version != "2.0.1":
            with pytest.raises(PlayerError, match="was not prepared"):
                probe.load(old.read_bytes(), "old")


def test_build_passes_on_its_options_and_its_failures(stand_in_editor, tmp_path):
    project, editor = stand_in_editor("3.0.0")
    assert "lists no scene" in build_player(project, unity=editor).findings[0].message
    for name in ("Main", "Broken"):
        (project / "Assets" / f"{name}.unity").write_text("")
    failed = build_player(project, unity=editor)
    assert (failed.output, summary(failed)) == (None, [("unity-build-failed", "error")])
    assert "A shader is broken." in failed.findings[0].message
    options = ["--scene", "Assets/Main.unity", "--platform", "windows", "--development", "-o", tmp_path / "b" / "G.exe"]
    run = CliRunner().invoke(app, list(map(str, ["unity", "build", project, "--unity", editor, *options])))
    assert (run.exit_code, "unity-no-models" in run.stdout) == (0, True)
    assert (tmp_path / "b" / "G.exe").read_text() == "StandaloneWindows64 Development Assets/Main.unity"


def test_the_menu_checks_agents_and_prepares_models_for_play_mode(stand_in_editor, compiled):
    project, editor = stand_in_editor("4.0.0")
    (project / "Assets" / "Main.unity").write_text("Ball 8\n")
    onnx = model(project / "Assets" / "Ball.onnx")

    def choose(item, *state):
        command = [editor, "-projectPath", project, "-executeMethod", f"MLAgentsBridge.Editor.Menu.{item}", *state]
        return subprocess.run(command, capture_output=True, text=True, check=True).stderr

    assert "Unity says: No model." in choose("Check", "-open", "Assets/Main.unity")
    assert "is ready" in choose("Prepare", "-select", "Assets/Ball.onnx")
    with play(compiled("4.0.0", editor=True), "-projectPath", project) as game:
        assert Probe(game.exchange).load(onnx.read_bytes(), "Ball.onnx").probe.runtime == VERSIONS["4.0.0"]


def test_check_takes_several_actuators_in_the_order_of_the_running_game(stand_in_editor, tmp_path):
    project, editor = stand_in_editor("3.0.0")
    (project / "Assets" / "Main.unity").write_text("Ball 8 branch=3 Attack=2\n")
    models = [model(tmp_path / "by_name.onnx", branches=[2, 3]), model(tmp_path / "inspector.onnx", branches=[3, 2])]
    assert [result.ok for result in check_in_editor(project, models, unity=editor)] == [True, False]
