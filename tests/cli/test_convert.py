import json
import shutil

import pytest
from typer.testing import CliRunner

import bridge
from bridge.cli import app
from bridge.demo import demo_profile
from tests.command import imported_by, run, run_json
from tests.paths import CASES
from tests.sweeps import PPO, rllib_variant

BALL = CASES / "rllib_new261_ppo_ball/checkpoint_000000"
LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_a_conversion_says_what_to_set_in_unity():
    printed = " ".join(invoke("convert", BALL, "-o", "Agent.onnx").stdout.split())
    for part in ("Wrote Agent.onnx", "Space Size: 8", "Continuous Actions: 2", "Discrete Branches: 0"):
        assert part in printed


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("gone.zip", None, "gone.zip does not exist. Check the path"),
        ("empty.zip", b"", "empty.zip is empty. Copy or save it again"),
        ("half.zip", PPO.read_bytes()[:5000], "half.zip is cut off"),
        ("pointer.zip", LFS.encode(), "pointer.zip is a Git LFS pointer"),
        ("notes.bin", b"x" * 500, "notes.bin is damaged, or is no checkpoint"),
        ("folder", "folder", "folder holds no checkpoint"),
        ("key.yaml", b"source: {checkpoint: m.zip}\nouput: a", "line 2: unknown key ouput. Did you mean output?"),
        ("sum.yaml", b"source: {checkpoint: m.zip}\nobservations: [{shape: [5]}, {shape: [2]}]", "7 values"),
        ("target.yaml", b"source: {checkpoint: m.zip}\ntarget: sentis-9", "sentis-9"),
    ],
    ids=lambda value: value if isinstance(value, str) and "." in value[-5:] else "",
)
def test_bad_input_exits_with_2_and_leaves_the_output_alone(tmp_path, name, content, message):
    shutil.copy(PPO, "m.zip")
    (tmp_path / "Agent.onnx").write_text("the last good model")
    if content == "folder":
        (tmp_path / name).mkdir()
    elif content is not None:
        (tmp_path / name).write_bytes(content)
    done = invoke("convert", name, "-o", "Agent.onnx")
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr
    assert (tmp_path / "Agent.onnx").read_text() == "the last good model"
    (result,) = json.loads(invoke("convert", name, "--json").stdout)["results"]
    assert (result["ok"], result["output"], result["findings"][0]["severity"]) == (False, None, "error")


def test_a_traceback_needs_verbose(tmp_path):
    (tmp_path / "half.zip").write_bytes(PPO.read_bytes()[:5000])
    assert "Traceback" not in invoke("convert", "half.zip").stderr
    assert "Traceback" in invoke("convert", "half.zip", "--verbose").stderr


def test_a_dry_run_writes_nothing(tmp_path):
    done = invoke("convert", PPO, BALL, "missing.zip", "-o", "out", "--dry-run")
    assert [line.split()[0] for line in done.stdout.splitlines()[1:4]] == ["planned", "planned", "failed"]
    assert (done.exit_code, list(tmp_path.iterdir())) == (2, [])


def test_a_batch_ranks_a_runs_checkpoints(tmp_path):
    for step, factor in ((1, 0.0), (2, 1.0)):
        rllib_variant(
            tmp_path / f"run/checkpoint_00000{step}", step, demo_profile().with_suffix("") / "checkpoint", factor
        )
    (tmp_path / "all.yaml").write_text(
        "source: {checkpoint: run/checkpoint_*}\noutput: out/{step}.onnx\n"
        "validate: {build: simulated, episodes: 12, min_mean_reward: 5}"
    )
    done = run("convert", "all.yaml", "--junit", "j.xml", "--report", "r.html")
    best, worst = done.stdout.splitlines()[2:4]
    assert "winner" in best and "checkpoint_000002" in done.stdout.splitlines()[-1]
    assert ("below minimum" in worst, done.returncode) == (True, 1)
    assert "simulated" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert 'failures="1"' in (tmp_path / "j.xml").read_text()


def test_the_demo_policy_beats_random_actions_five_times_over():
    status, printed = run_json("demo")
    (result,) = printed["results"]
    assert status == 0
    assert result["mean_reward"] >= 5 * result["random_mean_reward"] > 0
    assert bridge.check("out/3DBall.onnx").findings == ()


@pytest.mark.parametrize("checkpoint", [BALL, CASES / "sb3_ppo_vecnormalize/model.zip"], ids=["rllib", "sb3"])
def test_no_framework_is_imported(checkpoint):
    frameworks = {"ray", "tensorflow", "stable_baselines3", "gymnasium", "gym", "cloudpickle", "onnxscript"}
    assert not imported_by("convert", checkpoint) & frameworks


def test_help_imports_nothing_heavy():
    assert not imported_by("--help") & {"torch", "onnx", "onnxruntime", "numpy", "grpc"}


@pytest.mark.parametrize(
    "command",
    [
        *("", "convert", "init", "check", "validate", "demo", "schema"),
        *("unity", "unity install", "unity check", "unity build"),
    ],
)
def test_each_commands_help_has_an_example(command):
    assert f"Example: mlagents-bridge {command}" in " ".join(invoke(*command.split(), "--help").stdout.split())


def test_version():
    assert invoke("--version").stdout == f"mlagents-bridge {bridge.__version__}\n"


@pytest.mark.parametrize("arguments", [("convert", "a.zip", "--jobs", "0"), ("check",), ("validate", "a", "--nope")])
def test_a_usage_error_is_json_too(arguments):
    status, printed = run_json(*arguments)
    assert (status, printed["ok"], printed["results"][0]["findings"][0]["code"]) == (2, False, "bad-input")


@pytest.mark.parametrize(
    ("options", "codes"),
    [
        ((), ["missing-key"]),
        (("--policy", "Strikre"), ["unknown-policy"]),
        (("--policy", "Striker", "--target", "banana"), ["unknown-target"]),
        (("--policy", "Striker"), []),
    ],
)
def test_a_dry_run_shows_a_wrong_policy_or_target(options, codes):
    done = invoke("convert", CASES / "rllib_new261_ppo_multiagent/checkpoint_000000", *options, "--dry-run", "--json")
    assert [finding["code"] for finding in json.loads(done.stdout)["results"][0]["findings"]] == codes


def test_a_name_that_unity_would_not_import_is_pointed_out():
    assert ["ends in .onnx" in invoke("convert", PPO, "-o", name).stdout for name in ("A", "A.onnx")] == [True, False]


@pytest.mark.parametrize("flag", ["--junit", "--report"])
def test_a_report_replaces_only_a_report(flag, tmp_path):
    shutil.copy(PPO, "a.zip")
    done = invoke("convert", flag, "a.zip", PPO, "--dry-run")
    assert (done.exit_code, (tmp_path / "a.zip").read_bytes()) == (2, PPO.read_bytes())
    assert [invoke("convert", flag, "results", PPO, "--dry-run").exit_code for _ in range(2)] == [0, 0]


def test_options_for_playing_need_a_build_unless_a_profile_may_name_one(tmp_path):
    (tmp_path / "profiles").mkdir()
    profile = {"source": {"checkpoint": str(BALL)}, "validate": {"build": "simulated"}}
    (tmp_path / "profiles/ball.yaml").write_text(json.dumps(profile))
    for given in ("profiles", "profiles/*.yaml"):
        assert invoke("convert", given, "--episodes", 1, "--dry-run").exit_code == 0
    refused = invoke("convert", BALL, "--episodes", 1, "--dry-run")
    assert refused.exit_code == 2
    assert "Name one with --build" in " ".join(refused.output.split())
