"""Finding and driving the Editor, with a Python script in its place. tests/unity_templates runs the real C#."""

import json
import random
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from bridge.cli import app
from bridge.errors import InputError, PlayerError
from bridge.unity.batch_mode import read_report
from bridge.unity.editor import build_player, check_in_editor
from bridge.unity.hub import find_editor, hub_folders
from tests.unity_templates.csharp import executable, make_project

PREAMBLE = """
import json, pathlib, sys, time
def after(flag): return sys.argv[sys.argv.index(flag) + 1]
job = json.loads(pathlib.Path(after("-bridgeJob")).read_text())
log = pathlib.Path(after("-logFile")).write_text
def report(*findings, protocol=1):
    text = json.dumps({"protocol": protocol, "runtime": "sentis-2.1.0", "findings": findings})
    pathlib.Path(job["report"]).write_text(text)
pathlib.Path(after("-projectPath"), job["scratch"]).mkdir()
"""


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path / "My Game", listed=True)


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"model")
    return tmp_path / "model.onnx"


@pytest.fixture
def editor(tmp_path):
    def make(script):
        (tmp_path / "editor.py").write_text(PREAMBLE + script)
        return executable(tmp_path / "Unity", sys.executable, "-S", tmp_path / "editor.py")

    return make


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    monkeypatch.setenv("PROGRAMFILES", str(tmp_path / "Program Files"))
    for name in ("APPDATA", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def create(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("platform", "program"),
    [
        ("linux", "Unity/Hub/Editor/2023.2.20f1/Editor/Unity"),
        ("win32", "Program Files/Unity/Hub/Editor/2023.2.20f1/Editor/Unity.exe"),
    ],
)
def test_the_projects_version_is_found_in_hubs_folder(project, home, platform, program):
    create(home / program.replace("2023.2.20f1", "6000.0.1f1"))
    with pytest.raises(InputError, match=r"Unity 2023\.2\.20f1.*Found only 6000\.0\.1f1"):
        find_editor(project, platform=platform)
    assert create(home / program) == find_editor(project, platform=platform)


def test_hubs_folder_on_macos(home):
    assert hub_folders("darwin") == [Path("/Applications/Unity/Hub/Editor")]


@pytest.mark.parametrize(
    ("platform", "settings", "program"),
    [
        ("linux", ".config", "2023.2.20f1/Editor/Unity"),
        ("win32", "AppData/Roaming", "2023.2.20f1/Editor/Unity.exe"),
        ("darwin", "Library/Application Support", "2023.2.20f1-arm64/Unity.app/Contents/MacOS/Unity"),
    ],
)
def test_the_folder_chosen_in_hub_is_searched(project, home, platform, settings, program):
    create(home / settings / "UnityHub" / "secondaryInstallPath.json", json.dumps(str(home / "disk")))
    assert create(home / "disk" / program) == find_editor(project, platform=platform)


def test_an_editor_that_was_located_in_hub_is_found(project, home):
    program = create(home / "anywhere" / "Editor" / "Unity")
    listed = [None, {"version": "2023.2.20f1", "location": [str(program)]}, {"version": "1", "location": "gone"}]
    create(home / ".config" / "UnityHub" / "editors-v2.json", json.dumps({"data": listed}))
    assert find_editor(project, platform="linux") == program


def test_an_editor_can_be_named_by_program_bundle_or_folder(project, tmp_path):
    program = create(tmp_path / "6000" / "Unity.app" / "Contents" / "MacOS" / "Unity")
    assert {find_editor(project, given) for given in (program, program.parents[2], program.parents[3])} == {program}
    with pytest.raises(InputError, match="is not a Unity Editor"):
        find_editor(project, project)


def test_a_project_without_a_version_asks_for_an_editor(project):
    create(project / "ProjectSettings" / "ProjectVersion.txt", "nothing")
    with pytest.raises(InputError, match="--unity"):
        find_editor(project)


def test_check_starts_the_editor_in_batch_mode_and_prints_its_findings(project, model, editor):
    script = 'report({"model": 0, "code": "unity-model-check", "severity": "error", "message": " ".join(sys.argv)})'
    run = CliRunner().invoke(app, ["unity", "check", str(project), str(model), "--unity", str(editor(script))])
    assert run.exit_code == 1
    for text in ("-batchmode", f"-projectPath {project}", "BatchMode.Check", "FAILED on sentis-2.1.0"):
        assert text in run.stdout


@pytest.mark.parametrize(
    ("script", "text"),
    [
        ('log("A.cs(1,1): error CS0246: no such type\\n" + "more\\n" * 99); sys.exit(1)', "do not compile.*CS0246"),
        ('print("It looks like another Unity instance is running"); sys.exit(1)', "open in another Editor"),
        ("log(\"executeMethod class 'BatchMode' could not be found.\"); sys.exit(1)", "unity install"),
        ('log("No valid Unity Editor license found."); sys.exit(198)', "code 198.*no license"),
        ('log("the last words"); sys.exit(3)', "code 3.*the last words"),
        ("", "code 0 before it had done the job"),
        ("report(protocol=9)", "version 9.*unity install"),
    ],
)
def test_a_failed_editor_is_explained_and_leaves_nothing_in_assets(project, model, editor, script, text):
    with pytest.raises(PlayerError, match=f"(?s){text}"):
        check_in_editor(project, [model], unity=editor(script))
    assert list((project / "Assets").iterdir()) == []


def test_an_editor_that_hangs_is_stopped(project, model, editor):
    with pytest.raises(PlayerError, match=r"not finished after 0\.3 s"):
        check_in_editor(project, [model], unity=editor("time.sleep(600)"), timeout=0.3)


def test_silence_is_not_success(project, model, editor):
    assert not check_in_editor(project, [model], unity=editor("report()"))[0].ok
    with pytest.raises(PlayerError, match="is not there"):
        build_player(project, unity=editor("report()"))


def test_bad_input_is_refused_before_the_editor_starts(project, model, editor, tmp_path):
    unity = editor("")
    faults = {
        "unity install": lambda: build_player(make_project(tmp_path / "bare"), unity=unity),
        "Choose one of": lambda: build_player(project, platform="android", unity=unity),
        "--timeout is": lambda: build_player(project, timeout=float("nan"), unity=unity),
        "cannot build into": lambda: build_player(project, project / "Assets" / "out", unity=unity),
        "cannot be a player for linux": lambda: build_player(project, "a.exe", platform="linux", unity=unity),
        "not an .onnx file": lambda: build_player(project, models=[create(tmp_path / "a.nn", "x")], unity=unity),
        "not a file in the project": lambda: build_player(project, scenes=[create(tmp_path / "a.unity")], unity=unity),
        "not a .prefab or .unity": lambda: check_in_editor(project, [model], behaviors=["a.demo"], unity=unity),
    }
    for text, fault in faults.items():
        with pytest.raises(InputError, match=text):
            fault()
    assert not (project / "Logs").exists()


def test_a_file_that_is_no_program_is_reported(project, model):
    with pytest.raises(InputError, match="Name a Unity Editor"):
        build_player(project, unity=model)


def test_damaged_reports_are_read_or_raise_our_error(tmp_path):
    finding = {"model": 0, "code": "unity-import", "severity": "note", "message": "text"}
    sound = json.dumps({"protocol": 1, "runtime": "sentis", "findings": [finding]}).replace(":", " : ").split()
    chance, outcomes = random.Random(0), set()
    for _ in range(500):
        words = list(sound)
        at = chance.randrange(len(words))
        words[at] = chance.choice(["null", "[]", "{}", "1e999", "NaN", '"x"', "-1", ""]) + "," * words[at].endswith(",")
        try:
            outcomes.add(len(read_report(create(tmp_path / "report.json", " ".join(words))).findings))
        except PlayerError as error:
            outcomes.add(error.code)
    assert outcomes == {1, "editor-failed"}
