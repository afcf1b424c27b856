"""One suite over every source: each case must reproduce what its framework itself sent to the environment."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch

import bridge
from bridge.checks.portable import portable_faults
from bridge.profile.frameworks import FRAMEWORKS
from tests.paths import CASES, SHARED, needs_shared
from tests.policies import File

FOLDERS = sorted(path.parent for path in CASES.glob("*/case.json"))


def described(folder):
    return json.loads((folder / "case.json").read_text())


def convert(folder, output, checkpoint=None, **keys):
    case, profile = described(folder), folder / "profile.yaml"
    target = "3.0.0" if any(len(one["shape"]) == 2 for one in case["observations"]) else None
    given = checkpoint or (profile if profile.exists() else folder / case["checkpoint"])
    return bridge.convert(given, output, policy=case["policy"], target=target, **keys)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    out = tmp_path_factory.mktemp("cases")
    with pytest.MonkeyPatch.context() as patch:
        # No case may need an exporter: any import or use of one fails.
        patch.setitem(sys.modules, "onnxscript", None)
        patch.setitem(sys.modules, "torch.onnx", None)
        patch.setitem(vars(torch), "onnx", None)
        for folder in FOLDERS:
            convert(folder, out / f"{folder.name}.onnx", recording=folder / "reference.npz")
    return out


def test_every_framework_has_a_case():
    # Foreign ONNX is exported afresh in its own tests.
    assert {described(folder)["framework"] for folder in FOLDERS} == {row.name for row in FRAMEWORKS} - {"onnx"}


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_case_acts_as_its_framework_did(models, folder):
    path, recorded = models / f"{folder.name}.onnx", np.load(folder / "reference.npz")
    assert portable_faults(onnx.load(path)) == []
    episode = []
    for index, one in enumerate(described(folder)["observations"]):
        values = recorded[f"obs_{index}"].transpose(0, 3, 1, 2) if one["layout"] == "hwc" else recorded[f"obs_{index}"]
        episode.append(values / 255 if one["layout"] and one["range"][1] > 1 else values)
    file, carried = File(path), {}
    for step in range(len(episode[0])):
        masks = {"action_masks": recorded["masks"][[step]]} if "masks" in recorded else {}
        outputs = file(*(values[[step]] for values in episode), **masks, **carried)
        carried = {"recurrent_in": outputs["recurrent_out"]} if "recurrent_out" in outputs else {}
        for kind in ("continuous", "discrete"):
            if kind in recorded and recorded[kind].size:
                got = outputs[f"deterministic_{kind}_actions"][0]
                np.testing.assert_allclose(got, recorded[kind][step], rtol=1e-4, atol=1e-4)


@needs_shared
def test_the_independent_checks_agree(models):
    script = """
import sys, pathlib, onnx, portable2, replay
for model in pathlib.Path(sys.argv[1]).glob("*.onnx"):
    print(model.stem, portable2.faults(onnx.load(model)) + replay.faults(model, pathlib.Path(sys.argv[2], model.stem)))
"""
    done = subprocess.run(
        [sys.executable, "-Bc", script, models, CASES], cwd=SHARED / "tools", capture_output=True, text=True
    )
    assert sorted(done.stdout.splitlines()) == sorted(f"{folder.name} []" for folder in FOLDERS), done.stderr


@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize("name", ["rllib_new261_ppo_filter", "rllib_old210_sac", "sb3_ppo_vecnormalize"])
def test_a_checkpoint_in_an_archive_gives_the_same_file(models, tmp_path, name, kind):
    shutil.copytree(CASES / name, tmp_path / "copy/my run é", ignore=shutil.ignore_patterns("case.json", "*.npz"))
    archive = shutil.make_archive(str(tmp_path / "packed"), kind, tmp_path / "copy")
    convert(CASES / name, tmp_path / "m.onnx", archive, recording=CASES / name / "reference.npz")
    assert (tmp_path / "m.onnx").read_bytes() == (models / f"{name}.onnx").read_bytes()
