import dataclasses
import json
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from bridge.behavior import Behavior, Sensor
from bridge.check import check
from bridge.cli.check import check as command
from bridge.errors import InputError
from tests.checks.probes import probes
from tests.checks.runtimes import (
    ALL,
)
from tests.paths import ROOT, SHARED, needs_shared
from tests.runner.sketch import AGENT, Sketch, floats, legacy, sound
from tests.unity.assets import writing


def prefab(path, ticked=0, **sizes):
    """A prefab with the actions of AGENT, and one agent for each name in `sizes`, which gives its vector's size."""
    documents = []
    for number, (name, size) in enumerate(sizes.items(), start=1):
        owner = 10 * number
        fields = {"branches": "0200000003000000", "extra": f"m_DeterministicInference: {ticked}"}
        documents += [writing.game_object(owner), writing.parameters(owner + 2, owner, name, size, **fields)]
    return writing.save(path, *documents)


def portable():
    sketch = Sketch().input("obs_0", "batch", 2)
    for name, floor in (("continuous_actions", -3e38), ("deterministic_continuous_actions", -2.9e38)):
        sketch.output(name, "Max", "obs_0", floats([floor]))
    for name, value in (("version_number", 3), ("memory_size", 0), ("continuous_action_output_shape", 2)):
        sketch.output(name, "Identity", floats([value]))
    return sketch


def run(*arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def errors(result):
    return {finding.code for finding in result.findings if finding.severity == "error"}


def test_gives_the_expected_behavior_and_a_verdict_for_each_runtime(tmp_path):
    result = check(portable().save(tmp_path / "a.onnx"))
    assert (result.findings, result.format, result.verdicts) == ((), 3, dict.fromkeys(ALL, "portable"))
    assert result.behavior.fits(Behavior((Sensor((2,)),), 2))

    result = check(portable().drop("deterministic_continuous_actions").save(tmp_path / "b.onnx"))
    assert list(result.verdicts.values()) == ["portable", *["warnings"] * 6]

    result = check(sound().input("prev_action", "batch", 2).set("unused", "Tan", "obs_0").save(tmp_path / "c.onnx"))
    assert list(result.verdicts.values()) == ["unproven"] * 2 + ["fails"] * 5
    assert check(tmp_path / "c.onnx", target="barracuda-2.0.0").verdicts == {"barracuda-2.0.0": "unproven"}


def test_plain_onnx_gets_the_line_that_converts_it_unless_only_the_graph_is_asked_about(tmp_path):
    path = Sketch().input("obs", "batch", 2).output("out", "Max", "obs", floats([-3e38])).save(tmp_path / "my net.onnx")
    assert f'`mlagents-bridge convert "{path}"`' in check(path).findings[0].message
    assert check(path, graph_only=True).findings == ()
    with pytest.raises(InputError, match="--graph-only"):
        check(path, graph_only=True, behavior=AGENT)


def test_compares_with_a_behavior_or_a_prefab(tmp_path):
    path = sound().save(tmp_path / "m.onnx")
    assert check(path, behavior=AGENT).ok
    assert errors(check(path, behavior=dataclasses.replace(AGENT, continuous=1))) == {"continuous-size"}
    assert check(path, behavior=prefab(tmp_path / "a.prefab", Ball=6)).ok
    assert errors(check(path, behavior=prefab(tmp_path / "b.prefab", Ball=7))) == {"sensor-shape"}


def test_a_prefab_can_tick_the_deterministic_box(tmp_path):
    path = sound().drop("deterministic_discrete_actions").save(tmp_path / "m.onnx")
    assert check(path, behavior=prefab(tmp_path / "a.prefab", Ball=6)).ok
    assert errors(check(path, behavior=prefab(tmp_path / "b.prefab", 1, Ball=6))) == {"deterministic-missing"}


def test_a_project_without_the_box_never_reads_the_deterministic_output(tmp_path):
    packages = {"com.unity.ml-agents": "2.0.1", "com.unity.barracuda": "3.0.0"}
    (tmp_path / "Packages").mkdir()
    (tmp_path / "Packages" / "manifest.json").write_text(json.dumps({"dependencies": packages}))
    path = sound().output("continuous_actions", floats([0, 0])).save(tmp_path / "m.onnx")
    assert check(path, target="barracuda-3.0.0", deterministic=True).ok
    assert check(path, target=tmp_path, deterministic=True).verdicts == {"barracuda-3.0.0": "fails"}


def test_one_of_several_agents_is_picked_by_name(tmp_path):
    both = prefab(tmp_path / "a.prefab", Striker=6, Goalie=7)
    assert check(sound().save(tmp_path / "Striker.onnx"), behavior=both).agent.name == "Striker"
    assert not check(tmp_path / "Striker.onnx", behavior=both, behavior_name="Goalie").ok
    with pytest.raises(InputError, match="Goalie"):
        check(sound().save(tmp_path / "other.onnx"), behavior=both)


@pytest.mark.parametrize(
    ("sketch", "keys", "wanted"),
    [
        (sound, "", set()),
        (sound, "observations: [{shape: [6]}]", set()),
        (sound, "observations: [{shape: [5]}]", {"sensor-shape"}),
        (sound, "actions: {branches: [2, 3]}", set()),
        (sound, "actions: {branches: [6]}", {"discrete-size"}),
        (sound, "behavior: a.prefab", {"sensor-shape"}),
        (sound, "behavior: a.prefab\nactions: {continuous: 1}", {"sensor-shape", "continuous-size"}),
        (legacy, "observations: [{shape: [2]}, {shape: [3]}]", set()),
    ],
)
def test_compares_only_what_a_profile_states(tmp_path, sketch, keys, wanted):
    prefab(tmp_path / "a.prefab", Ball=7)
    (tmp_path / "p.yaml").write_text(f"source: {{checkpoint: gone.zip}}\ntarget: 2.0.1\n{keys}\n")
    result = check(sketch().save(tmp_path / "m.onnx"), behavior=tmp_path / "p.yaml")
    assert (errors(result), list(result.verdicts)) == (wanted, ["barracuda-2.0.0", "barracuda-3.0.0"])


def test_the_command_prints_the_behavior_the_findings_and_the_verdicts(tmp_path):
    outcome = run(sound().output("continuous_actions", floats([0, 0])).save(tmp_path / "[red]m.onnx"))
    assert outcome.exit_code == 1
    for words in ("[red]m.onnx", "vector [6]", "2 continuous and discrete branches [2, 3]", "never drives", *ALL):
        assert words in outcome.stdout
    assert outcome.stdout.count("fails: constant-action") == 7


def test_the_command_expands_globs_and_folders_and_exits_with_the_worst(tmp_path):
    for name in ("Assets/a.onnx", "Assets/deep/b.ONNX", "Library/cached.onnx", "Assets/._a.onnx"):
        portable().save(tmp_path / name)
    (tmp_path / "Assets" / "a.onnx.meta").write_text("fileFormatVersion: 2")
    for argument in (tmp_path, tmp_path / "Assets" / "*"):
        outcome = run(argument, "--json")
        found = [row["input"] for row in json.loads(outcome.stdout)["results"]]
        assert (outcome.exit_code, found) == (0, [str(tmp_path / "Assets" / n) for n in ("a.onnx", "deep/b.ONNX")])

    broken = sound().drop("version_number").save(tmp_path / "broken.onnx")
    outcome = run(broken, tmp_path / "nothing*.onnx", tmp_path / "Assets" / "a.onnx", "--json")
    report = json.loads(outcome.stdout)
    assert (outcome.exit_code, report["ok"], [row["ok"] for row in report["results"]]) == (
        2,
        False,
        [False, False, True],
    )
    assert report["results"][0]["findings"][0]["runtimes"] == ALL


def test_the_command_imports_nothing_heavy(tmp_path):
    heavy = {"torch", "yaml", "bridge.profile", "grpc", "jinja2", "matplotlib", "onnx.reference", "bridge.unity.assets"}
    script = f"import atexit, sys; atexit.register(lambda: print('heavy:', {heavy} & set(sys.modules)))\n"
    script += "from bridge.cli import main; main()"
    arguments = [sys.executable, "-c", script, "check", str(sound().save(tmp_path / "m.onnx"))]
    outcome = subprocess.run(arguments, capture_output=True, text=True, cwd=ROOT, check=True)
    assert outcome.stdout.endswith("heavy: set()\n")


@needs_shared
def test_each_example_model_fits_its_prefab_on_the_runtime_that_it_shipped_for():
    folder = SHARED / "unity" / "assets"
    entries = [entry for entry in json.loads((folder / "expected.json").read_text())["prefabs"] if "model" in entry]
    assert len(entries) == 5
    for entry in entries:
        target = "3.0.0" if entry["model"].startswith("3.0.0") else "2"
        for file in entry["files"]:
            result = check(folder / entry["model"], behavior=folder / file, target=target)
            incomplete = any(f.code == "behavior-incomplete" and f.severity == "warning" for f in result.findings)
            assert (errors(result), incomplete) == (set(), not entry["complete_from_file"]), file


@needs_shared
@pytest.mark.parametrize(
    ("model", "demo", "wanted"),
    [
        ("3.0.0/3DBall", "Expert3DBall", set()),
        ("2.2.1-exp.1/3DBallHard", "Expert3DBallHard", set()),
        ("2.2.1-exp.1/Hallway", "ExpertHallway", set()),
        ("3.0.0/3DBall", "Expert3DBallHard", {"sensor-shape"}),
    ],
)
def test_example_models_run_on_recorded_observations(model, demo, wanted):
    folder = SHARED / "unity" / "assets"
    target = "3.0.0" if model.startswith("3") else "2"
    assert (
        errors(check(folder / f"{model}.onnx", behavior=folder / f"2.2.1-exp.1/{demo}.demo", target=target)) == wanted
    )


def test_diagnoses_the_forum_recipe_in_plain_words(tmp_path):
    recipes = probes("sentis/mla_forum_recipe")
    assert len(recipes) > 1
    for recipe in recipes:
        path = tmp_path / "model.onnx"
        path.write_bytes(recipe.data)
        text = run(path, "--target", "3.0.0").stdout
        assert "the policy never drives the agent" in text
        assert "mlagents-bridge convert" in text
        assert ("must be float32" in text) == ("float_constants" not in recipe.name)
