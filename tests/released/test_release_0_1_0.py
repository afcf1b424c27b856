"""What release 0.1.0 stored still opens, whole, and what it printed is still printed.

0.1.0 itself wrote the files in 0.1.0/, and they must never be made again. Only the folder that it ran in is replaced,
by the word FOLDER. Its `init` wrote agent.yaml, to which the `recording` was added. batch.yaml and recording.npz are
as a user gave them to it.
"""

import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

import bridge
from bridge.batch import make_plan, state
from bridge.cli import app
from bridge.profile import load_profile
from tests.command import ENVIRONMENT
from tests.paths import CASES, ROOT

RELEASED = Path(__file__).with_name("0.1.0")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The folder as 0.1.0 left it, with the two checkpoints that it converted."""
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    shutil.copytree(CASES / "sb3_ppo_vecnormalize", tmp_path / "run")
    shutil.copytree(ROOT / "configs/3dball_rllib/checkpoint", tmp_path / "ball")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def as_json(value):
    return json.loads(json.dumps(value, default=Path.as_posix))


def fields(value, path=""):
    """The path of every field in a JSON value, at any depth, with the type of what it holds."""
    found = set()
    if isinstance(value, dict):
        for key, inner in value.items():
            found |= {f"{path}.{key}"} | fields(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            found |= fields(inner, f"{path}[]")
    elif value is not None:
        found.add(f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}")
    return found


def without_new_fields(value, released):
    if isinstance(released, dict):
        return {key: without_new_fields(value[key], inner) for key, inner in released.items()}
    if isinstance(released, list):
        return [without_new_fields(*pair) for pair in zip(value, released, strict=True)]
    return value


def test_every_key_of_a_profile_is_read(folder):
    profile = load_profile(Path("agent.yaml"))
    written = yaml.safe_load(Path("agent.yaml").read_text())
    assert as_json(profile.model_dump(exclude_unset=True, by_alias=True)) == written


def test_every_key_of_a_batch_profile_is_read(folder):
    (job,) = make_plan(["batch.yaml"]).entries
    (written,) = yaml.safe_load(Path("batch.yaml").read_text())["models"]
    written["source"] = {"checkpoint": written.pop("checkpoint")}
    assert as_json(job.profile.model_dump(exclude_unset=True, by_alias=True)) == written | {"target": "3.0.0"}


def test_a_model_still_plays_the_recording_and_a_new_one_acts_as_it_does(folder):
    assert bridge.check("agent.onnx", behavior="agent.yaml").ok
    recording = np.load("recording.npz")
    new = bridge.convert("agent.yaml").output
    observations = recording["obs_0"].astype(np.float32)
    noise = np.random.default_rng(0).normal(size=recording["continuous"].shape).astype(np.float32)
    old_outputs = bridge.Runner("agent.onnx").run({"obs_0": observations, "epsilon": noise})
    new_outputs = bridge.Runner(new).run({"obs_0": observations, "epsilon": noise})
    np.testing.assert_allclose(old_outputs["deterministic_continuous_actions"], recording["continuous"], atol=1e-5)
    assert new_outputs.keys() == old_outputs.keys()
    for name, values in old_outputs.items():
        np.testing.assert_allclose(new_outputs[name], values, atol=1e-5)


def test_the_recording_is_still_compared_with(folder):
    with pytest.raises(bridge.CheckError, match="does not act as the recording"):
        bridge.convert("agent.yaml", source={"vecnormalize": "none"})


def test_a_model_is_known_as_ours_and_copied(folder):
    bridge.convert("agent.onnx", "again.onnx")
    assert Path("again.onnx").read_bytes() == (RELEASED / "agent.onnx").read_bytes()


def test_a_batch_record_is_read_whole(folder):
    record = json.loads(Path("ball.onnx.json").read_text().replace("FOLDER", folder.as_posix()))
    record["files"] = {str(Path(path)): digest for path, digest in record["files"].items()}
    path = folder / state.FOLDER / "ball.onnx.json"
    path.parent.mkdir()
    path.write_text(json.dumps(record))
    (job,) = make_plan(["batch.yaml"]).entries
    assert state.unchanged_result(job) is None  # A new release converts again.

    # The request is a digest of the version and of absolute paths, and so is the one value that cannot be kept.
    path.write_text(json.dumps(record | {"request": state.request_digest(job)}))
    (result,) = bridge.convert_many("batch.yaml")
    recalled = as_json(dataclasses.asdict(result))
    assert result.skipped
    assert without_new_fields(recalled, record["result"]) == record["result"] | {"skipped": True}


@pytest.mark.parametrize(
    ("name", "status", "arguments"),
    [
        ("init", 0, "init run/model.zip -o new.yaml"),
        ("convert", 0, "convert agent.yaml batch.yaml --jobs 1"),
        ("check", 0, "check ball.onnx --behavior batch.yaml --target 3.0.0"),
        ("validate", 0, "validate ball.onnx --build simulated --episodes 2"),
        ("failure", 2, "check missing.onnx"),
    ],
)
def test_every_json_field_remains(folder, name, status, arguments):
    done = CliRunner().invoke(app, [*arguments.split(), "--json"])
    assert done.exit_code == status, done.output
    released = json.loads((RELEASED / f"json/{name}.json").read_text())
    assert fields(released) - fields(json.loads(done.stdout)) == set()


def test_the_package_exports_its_results_and_every_error():
    errors = {name for name, value in vars(bridge.errors).items() if isinstance(value, type) and "Error" in name}
    results = {"ConversionResult", "CheckResult", "ValidationResult", "Finding", "Behavior", "Policy"}
    for name in errors | results:
        assert name in bridge.__all__
        assert getattr(bridge, name).__name__ == name


def test_a_job_is_both_a_function_and_a_package():
    import bridge.convert.pipeline as pipeline
    import bridge.validate as validate

    assert pipeline is sys.modules["bridge.convert.pipeline"]
    assert validate.ValidationResult is bridge.ValidationResult
    assert [job.__name__ for job in (bridge.convert, bridge.check, bridge.validate)] == ["convert", "check", "validate"]


def test_importing_the_package_imports_nothing_slow():
    code = "import sys, bridge; bridge.Finding; print({'numpy', 'pydantic', 'torch', 'grpc'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], env=ENVIRONMENT, text=True).strip() == "set()"
