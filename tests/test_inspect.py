"""`inspect` says what each kind of path holds, and leaves it as it was."""

import json
import shutil
import sys

import pytest
import torch
from onnx import TensorProto, helper
from typer.testing import CliRunner

import bridge
from bridge.cli import app
from bridge.inspect import unity
from bridge.profile.validation import PlayerSettings
from tests.paths import CASES
from tests.policies import simple_policy
from tests.unity.assets import writing
from tests.unity.simulated.scripted import ScriptedGame, Team, editor


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_checkpoint_shows_each_policy_and_is_left_as_it_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    checkpoint = shutil.copytree(CASES / "rllib_new261_ppo_multiagent/checkpoint_000000", tmp_path / "checkpoint")
    before = files_in(tmp_path)
    result = bridge.inspect(checkpoint)
    assert (result.kind, result.details["framework"], len(result.behaviors)) == ("checkpoint", "rllib", 2)
    assert files_in(tmp_path) == before
    for one in result.behaviors:
        assert one.behavior == bridge.build(checkpoint, policy=one.name).behavior


def test_the_code_beside_a_state_dict_is_not_run(tmp_path):
    folder = shutil.copytree(CASES / "torch_cleanrl_ppo", tmp_path / "run", ignore=shutil.ignore_patterns("__py*"))
    for code in folder.glob("*.py"):
        code.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    before = files_in(tmp_path)
    (weights,) = [file for file in folder.iterdir() if file.suffix in (".pt", ".pth", ".cleanrl_model")]
    result = bridge.inspect(weights)
    assert (result.ok, [finding.code for finding in result.findings]) == (True, ["missing-key"])
    assert bridge.inspect(folder).kind == "folder"
    with pytest.raises(bridge.InputError, match="is a profile"):
        bridge.inspect(folder / "profile.yaml")
    assert files_in(tmp_path) == before


def test_a_project_shows_its_runtime_models_and_agents(tmp_path):
    (tmp_path / "Packages").mkdir()
    (tmp_path / "Assets").mkdir()
    (tmp_path / "Packages/manifest.json").write_text('{"dependencies": {"com.unity.ml-agents": "3.0.0"}}')
    prefab = writing.save(tmp_path / "Assets/Agent.prefab", writing.agent(size=7))
    bridge.convert(simple_policy(), tmp_path / "Assets/m.onnx")
    done = CliRunner().invoke(app, ["inspect", str(tmp_path), "--json"])
    (result,) = json.loads(done.stdout)["results"]
    assert (result["details"]["runtime"][0], result["details"]["models"]) == ("sentis-2.1.0", ["Assets/m.onnx"])
    assert result["behaviors"][0]["behavior"]["sensors"][0]["shape"] == [7]
    assert "vector [7]" in CliRunner().invoke(app, ["inspect", str(prefab)]).stdout
    assert "obs_0 [batch, 4]" in bridge.inspect(tmp_path / "Assets/m.onnx").details["inputs"]


@pytest.mark.skipif(sys.platform != "linux", reason="a shell script stands in for the build")
def test_a_build_is_started_only_when_asked(tmp_path):
    (tmp_path / "Game_Data/Managed").mkdir(parents=True)
    (tmp_path / "Game_Data/Managed/Unity.Sentis.dll").touch()
    (tmp_path / "Game_Data/globalgamemanagers").write_bytes(bytes(48) + b"2023.2.12f1\0")
    program = tmp_path / "Game.x86_64"
    program.write_text(f"#!/bin/sh\ntouch '{tmp_path}/ran'\n")
    program.chmod(0o755)
    details = bridge.inspect(tmp_path).details
    assert (details["unity_version"], details["packages"]) == ("2023.2.12f1", ["Sentis"])
    assert not (tmp_path / "ran").exists()
    with pytest.raises(bridge.PlayerError, match="exited"):
        bridge.inspect(tmp_path, start=True)
    assert (tmp_path / "ran").exists()


def test_the_simulated_player_is_not_called_the_editor(monkeypatch):
    with editor(ScriptedGame(Team())) as port:
        settings = PlayerSettings(editor=True, port=port)
        monkeypatch.setattr(unity, "game_settings", lambda source: settings)
        printed = CliRunner().invoke(app, ["inspect", "editor"]).stdout
    assert printed.startswith("The agents in the simulated player")


def test_a_trainers_run_is_shown_whatever_lies_beside_it(tmp_path):
    run = shutil.copytree(CASES / "mlagents_ppo_normalized/results/run1", tmp_path / "results/run1")
    (tmp_path / "walker.yaml").write_text("source: {checkpoint: results/run1}")
    assert bridge.inspect(tmp_path).details["holds"] == [str(run), str(tmp_path / "walker.yaml")]
    (tmp_path / "walker.yaml").rename(run / "walker.yaml")
    result = bridge.inspect(run)
    assert (result.details["framework"], result.details["also_holds"]) == ("mlagents", [str(run / "walker.yaml")])


def test_a_folder_shows_plain_weights_and_models_at_any_depth(tmp_path):
    for name in ("a.pt", "b.pt"):
        torch.save(torch.nn.Linear(4, 2).state_dict(), tmp_path / name)
    bridge.convert(simple_policy(), tmp_path / "out/m.onnx")
    assert bridge.inspect(tmp_path).details["holds"] == [
        str(tmp_path / name) for name in ("a.pt", "b.pt", "out/m.onnx")
    ]


def test_models_are_found_by_a_glob_and_show_no_generated_axis_name(tmp_path):
    given = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["agents", "time", 2])
    made = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["Reluy_dim_0", "unk__7", 2])
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "g", [given], [made])
    (tmp_path / "m.onnx").write_bytes(helper.make_model(graph).SerializeToString())
    details = bridge.inspect(tmp_path / "m.onnx").details
    assert (details["inputs"], details["outputs"]) == (["x [agents, time, 2]"], ["y [batch, ?, 2]"])
    assert bridge.inspect(tmp_path / "*.onnx").details == details
    shutil.copy(tmp_path / "m.onnx", tmp_path / "n.onnx")
    assert len(bridge.inspect(tmp_path / "*.onnx").details["holds"]) == 2
