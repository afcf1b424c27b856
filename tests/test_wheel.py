"""The wheel, installed by itself outside the checkout, where no RL framework can be imported."""

import json
import os
import subprocess
import sys
import zipfile

from tests.paths import CASES, ROOT
from tests.unity_templates.csharp import make_project

ABSENT = ("ray", "stable_baselines3", "sb3_contrib", "torchrl", "tensordict", "gymnasium", "onnxscript", "pytest")


def files(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {path.as_posix() for path in paths if "__pycache__" not in path.parts}


def test_the_wheel_runs_the_demo_and_installs_the_templates(tmp_path):
    def run(*command, **options):
        done = subprocess.run(list(map(str, command)), cwd=tmp_path, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    # With neither --wheel nor --sdist, the wheel is built from the source archive, so both are tested.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
    (wheel,), site = tmp_path.glob("*.whl"), tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    for name in ABSENT:
        (site / f"{name}.py").write_text(f"raise ModuleNotFoundError('No module named {name}', name='{name}')")
    environment = os.environ | {"PYTHONPATH": str(site)}
    assert str(site) in run(sys.executable, "-c", "import bridge; print(bridge.__file__)", env=environment)
    wanted = files(ROOT / "bridge") | {"configs/3dball_rllib.yaml"}
    for folder in ("unity_templates", "configs/3dball_rllib/checkpoint"):
        wanted |= {f"{folder}/{name}" for name in files(ROOT / folder)}
    packed = {name.removeprefix("bridge/") for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == wanted >= {"py.typed"}

    (program,) = site.glob("*/mlagents-bridge*")
    (result,) = json.loads(run(program, "demo", "--json", env=environment))["results"]
    assert result["mean_reward"] >= 5 * result["random_mean_reward"] > 0

    project = make_project(tmp_path / "Game")
    run(program, "unity", "install", project, "--sample", env=environment)
    (package,) = project.glob("Packages/*/package.json")
    assert files(package.parent) >= files(ROOT / "unity_templates")

    command = [program, "convert", CASES / "sb3_ppo_custom_extractor/profile.yaml", "-o", "custom.onnx"]
    refused = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert refused.returncode == 2
    assert f"stable_baselines3. Install its package in {sys.prefix}" in refused.stdout + refused.stderr
