"""The commands, profiles and links in the docs work."""

import json
import re
import shlex
import shutil
import sys
import textwrap

import pytest
import typer
import yaml
from rich.console import detect_legacy_windows
from typer.testing import CliRunner

import bridge
from bridge.cli import app
from bridge.profile import Profile, load_profiles
from bridge.profile.frameworks import FRAMEWORKS
from bridge.profile.load import merge
from bridge.unity import simulated
from docs import generate
from tests.paths import CASES, ROOT
from tests.sweeps import PPO
from tests.unity.assets import writing
from tests.unity_templates.csharp import executable, make_project
from tests.validate import recorded

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = sorted(ROOT.glob("configs/*.yaml"))
BALL = ROOT / "configs/3dball_rllib/checkpoint"
# These need a Unity Editor, or a game with teams, so they are only parsed. Other tests run their like.
NEEDS_UNITY = re.compile(r"unity (check|build)|--editor|\?team=")
MEANT_TO_FAIL = re.compile("--engine-error|--no-probe")


def commands(page):
    pattern = (
        r"^(?:    |#     )?mlagents-bridge ((?:convert|init|inspect|check|validate|demo|schema|unity)\b.*?)(?: > \S+)?$"
    )
    return re.findall(pattern, page.read_text(encoding="utf-8"), re.MULTILINE)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """A folder with a real file for each name that the docs make up."""
    folder = tmp_path_factory.mktemp("docs")
    copies = {
        BALL: ["path/to/checkpoint", "runs/checkpoint_000500"],
        CASES / "rllib_new261_ppo_multiagent/checkpoint_000000": ["runs/soccer/checkpoint_000500"],
        CASES / "mlagents_ppo_normalized/results": ["results"],
        PPO: ["model.zip", "runs/sweep/a.zip", "runs/sweep/b.zip"],
        bridge.convert(BALL, folder / "Agent.onnx").output: [
            *("Striker.onnx", "Model.onnx", "policy.onnx", "Assets/Models/A.onnx", "MyGame/Assets/Striker.onnx"),
        ],
    }
    for project in (".", "MyGame", "path/to/project"):
        make_project(folder / project, listed=True)
    for original, names in copies.items():
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copy if name.endswith((".zip", ".onnx")) else shutil.copytree)(original, folder / name)
    for name in ("Assets/Striker", "Assets/Agent", "MyGame/Assets/Striker"):
        writing.save(folder / f"{name}.prefab", writing.agent())
    records = recorded.play(folder / "Agent.onnx", [5])
    recorded.save(folder / "Assets/Demonstrations/Agent.demo", records, bridge.Runner(folder / "Agent.onnx").behavior)
    (folder / "builds").mkdir()
    for name in ("Game", "soccer", "balance"):
        executable(folder / "builds" / name, *simulated.command())
    (folder / "nightly.yaml").write_text("models: [runs/sweep]")
    for name in ("configs", "tests/cases", "tests/sources/onnx"):
        shutil.copytree(ROOT / name, folder / name)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES + EXAMPLES if commands(page)], ids=lambda page: page.name)
def test_the_commands_on_a_page_run_in_order(page, template, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "work"))
    for line in commands(page):
        if sys.platform == "win32":
            line = re.sub(r"--build builds/\w+", r"\g<0>.cmd", line)
        arguments = shlex.split(line, comments=True)
        if NEEDS_UNITY.search(line):
            command = typer.main.get_command(app)
            while arguments[0] in getattr(command, "commands", ()):
                command = command.commands[arguments.pop(0)]
            command.make_context("", arguments)
        else:
            done = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert done.exit_code == bool(MEANT_TO_FAIL.search(line)), f"{line}\n{done.output}"


def test_the_readme_shows_what_the_demo_prints(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    columns = "81" if detect_legacy_windows() else "80"  # In that console, rich leaves the last column free.
    printed = CliRunner().invoke(app, ["demo"], env={"COLUMNS": columns}).stdout.replace("\\", "/")
    (shown,) = re.findall(r"```text\n(.*?)```", PAGES[0].read_text(encoding="utf-8"), re.DOTALL)
    parts = shown.split("  ...\n")
    assert re.fullmatch(".*".join(map(re.escape, parts)), printed, re.DOTALL), printed


def test_the_architecture_page_has_the_layers_that_are_enforced():
    enforced = re.search(r"^layers = \[\n(.*?)\n\]", (ROOT / "pyproject.toml").read_text("utf-8"), re.M | re.S)[1]
    rows = re.findall(r"^\| (`\w+`(?:, `\w+`)*) \|", (ROOT / "docs/architecture.md").read_text("utf-8"), re.M)
    shown = [set(re.findall(r"\w+", row)) for row in reversed(rows)]
    assert shown == [set(re.findall(r"\w+", line)) for line in enforced.splitlines()]


def test_each_source_has_an_example_that_shows_its_command():
    assert all(commands(example) for example in EXAMPLES)
    assert all(any(example.stem.endswith(row.name) for example in EXAMPLES) for row in FRAMEWORKS)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_profiles_and_links(page, tmp_path):
    text = page.read_text(encoding="utf-8")
    for block in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL):
        keys = yaml.safe_load(textwrap.dedent(block))
        keys = {"source": keys} if block.startswith(" ") else keys
        whole = keys if "models" in keys else merge({"source": {"checkpoint": "any"}}, keys)
        (tmp_path / "p.yaml").write_text(json.dumps(whole))
        assert load_profiles(tmp_path / "p.yaml")
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
        titles = [re.sub(r"\]\(.*?\)|[^\w -]", "", heading) for heading in headings]
        assert anchor in [title.lower().replace(" ", "-") for title in titles], path


def test_the_pages_that_code_and_examples_name_exist():
    named = set()
    for pattern in ("bridge/**/*.py", "configs/*.*", "unity_templates/**/*.cs", "tests/**/*.py", "pyproject.toml"):
        for path in ROOT.glob(pattern):
            named.update(re.findall(r"docs/[\w/-]+\.md", path.read_text(encoding="utf-8")))
    assert named
    assert sorted(name for name in named if not (ROOT / name).is_file()) == []


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\((docs/[\w/-]+\.md)", PAGES[0].read_text(encoding="utf-8")))
    assert linked == {page.relative_to(ROOT).as_posix() for page in PAGES[1:]}


def test_the_profile_reference_has_every_key_and_no_other():
    schema = Profile.model_json_schema()
    keys = [key for section in (schema, *schema["$defs"].values()) for key in section["properties"]]
    rows = re.findall(r"^\| `(\w+)` \|", generate.keys_page(), re.MULTILINE)
    assert sorted(rows) == sorted(keys)


def test_the_generated_files_are_current():
    stale = [path.name for path, text in generate.generated_files().items() if path.read_text("utf-8") != text]
    assert not stale, "run: python dev.py docs"


def test_the_published_schema_takes_the_examples():
    import jsonschema

    published = json.loads((ROOT / "docs/profile.schema.json").read_text())
    for example in (*EXAMPLES, *CASES.glob("*/profile.yaml")):
        jsonschema.validate(yaml.safe_load(example.read_text(encoding="utf-8")), published)
    for wrong in ({"source": {"chekpoint": "a"}}, {"models": [{"ouput": "a"}]}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(wrong, published)
