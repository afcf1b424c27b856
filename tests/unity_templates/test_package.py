"""The package's files, as Unity's package manager needs them."""

import json
import re
import subprocess

import numpy as np
import pytest

from bridge.runtimes.releases import BARRACUDA, INFERENCE_ENGINE, MLAGENTS, SENTIS
from bridge.unity.assets import read_behavior
from bridge.unity.assets.stock_scripts import DECIDE_ON_EPISODE_BEGIN
from bridge.unity.install import PACKAGE, SAMPLE, templates
from bridge.unity.probe import PROBE_FLAG, Probe
from bridge.unity.simulated import task
from bridge.version import __version__
from tests.unity_templates import csharp

ROOT = templates()


def guid(file):
    return re.search(r"^guid: ([0-9a-f]{32})$", file.with_name(f"{file.name}.meta").read_text(), re.M)[1]


def test_every_file_has_a_meta_file_with_its_own_guid():
    # Unity ignores a file with no .meta in a package from Git. It does not look at the samples' own folders.
    assets = [path for path in ROOT.rglob("*") if path.suffix != ".meta" and not path.name.startswith(".")]
    assets = [path for path in assets if path not in (ROOT / SAMPLE, ROOT / SAMPLE.parent)]
    assert {path.with_suffix("") for path in ROOT.rglob("*.meta")} == set(assets)
    assert len({guid(path) for path in assets}) == len(assets)


def test_the_manifest_names_this_release_and_its_sample():
    manifest = json.loads((ROOT / "package.json").read_text())
    assert (manifest["name"], manifest["version"]) == (PACKAGE, __version__)
    assert [sample["path"] for sample in manifest["samples"]] == [SAMPLE.as_posix()]


@pytest.mark.parametrize(
    ("installed", "assemblies"),
    [
        ({}, ""),
        ({MLAGENTS: "1.0.8", BARRACUDA: "1.0.4"}, ""),
        ({MLAGENTS: "3.0.0-exp.1", SENTIS: "1.2.0-exp.2"}, "Components"),
        ({SENTIS: "2.1.3"}, "Inference"),
        ({SENTIS: "2.2.0"}, ""),  # That release is empty, and brings Inference Engine with it.
        ({MLAGENTS: "4.2.0", INFERENCE_ENGINE: "2.6.1"}, "Components Editor Inference Runtime"),
    ],
)
def test_an_assembly_is_compiled_only_where_it_can_be(installed, assemblies):
    folders = sorted(file.parent.name for file in ROOT.glob("*/*.asmdef"))
    assert [name for name in folders if csharp.defines(name, installed) is not None] == assemblies.split()


def test_the_installed_engine_wins_over_the_version_of_mlagents(compiled, tmp_path):
    program = compiled("3.0.0", editor=False, runtime="inference-engine-2.2.1")
    with csharp.play(program, "-dataPath", tmp_path / "Game_Data", PROBE_FLAG) as game:
        assert Probe(game.exchange).runtime == "inference-engine"


def test_prefabs_are_searched_for_the_guid_of_our_component():
    assert guid(ROOT / "Components" / "DecideOnEpisodeBegin.cs") == DECIDE_ON_EPISODE_BEGIN


def test_the_sample_scene_holds_the_demos_agent():
    scene = ROOT / SAMPLE / "Balance.unity"
    behavior = read_behavior(scene)
    assert behavior.name == task.BEHAVIOR_NAME
    assert ([sensor.shape for sensor in behavior.sensors], behavior.continuous) == (
        [(task.OBSERVATIONS,)],
        task.ACTIONS,
    )
    assert all(guid(scene.with_name(script)) in scene.read_text() for script in ("BalanceAgent.cs", "BalanceScene.cs"))


@pytest.mark.parametrize("steers", [True, False])
def test_the_sample_plays_the_simulated_players_game(compiled, steers):
    game, random = task.BalanceTask(agents=1, seed=3), np.random.default_rng(0)
    draws = np.random.default_rng(3).uniform(-1, 1, (3, 2)).T.ravel()
    lines, expected = [" ".join(map(str, draws))], []
    while not expected or not any(expected[-1][-2:]):
        seen = game.observe()[0]
        steering = np.array([1, -1]) * (0.5 * seen[[2, 4]] + 0.7 * seen[[5, 7]]) - 8 * seen[:2]
        action = steering + random.normal(0, 0.1, 2) if steers else random.uniform(-1, 3, 2)
        outcome = game.step(action)
        lines.append(" ".join(map(str, action)))
        expected.append([*outcome.observations[0], outcome.rewards[0], outcome.fell[0], outcome.timed_out[0]])
    assert expected[-1][-2:] == [not steers, steers]
    command = [csharp.DOTNET, compiled("3.0.0", editor=False), "-balance"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True, env=csharp.environment())
    np.testing.assert_allclose(np.loadtxt(done.stdout.splitlines()), np.array(expected, float), atol=1e-4)
