"""A checkpoint is detected and read once, and a stock framework is one file and one row."""

import shutil
import subprocess
import sys
import types
from unittest import mock

import pytest
import torch
from pydantic import Field

import bridge
from bridge.checkpoints.torch_files import read_torch_file
from bridge.errors import MissingKeyError
from bridge.files.tracking import Dependencies, watch
from bridge.policy import Continuous, Input, Network, Policy
from bridge.policy.weights import Weights
from bridge.profile import make_profile
from bridge.profile.frameworks import FRAMEWORKS, Framework, Signs, join_keys
from bridge.profile.section import FilePath, Section
from bridge.sources import detect
from bridge.sources.read import read_policy
from tests.paths import CASES


def test_an_archive_is_unpacked_and_detected_once(tmp_path):
    from bridge.sources.rllib import load

    archive = shutil.make_archive(tmp_path / "run", "zip", CASES / "rllib_old210_sac", "checkpoint_000000")
    with (
        mock.patch.object(detect, "unpack", wraps=detect.unpack) as unpack,
        mock.patch.object(load, "load", wraps=load.load) as read,
        mock.patch.object(detect, "_search_archive", wraps=detect._search_archive) as search,
    ):
        assert bridge.convert(archive, tmp_path / "{policy}-{step}.onnx").output.endswith("default_policy-0.onnx")
    assert (unpack.call_count, search.call_count, read.call_count) == (1, 1, 1)


def test_a_batch_job_detects_once_and_knows_the_step(tmp_path):
    from bridge.convert.pipeline import convert_profile

    profile = make_profile({"source": {"checkpoint": CASES / "sb3_dqn/model.zip"}, "output": tmp_path / "m.onnx"})
    with mock.patch.object(detect, "recognize", wraps=detect.recognize) as recognize:
        result = convert_profile(profile, None, "model", identify=True)
    assert (recognize.call_count, result.run) == (1, "sb3_dqn")
    assert result.step > 0


def test_a_file_named_beside_an_archive_is_a_dependency_and_the_unpacked_ones_are_not(tmp_path):
    archive = shutil.make_archive(tmp_path / "run", "zip", CASES / "sf_mlp_tuple", "experiment")
    config = shutil.copy(CASES / "sf_mlp_tuple/experiment/config.json", tmp_path)
    source = {"checkpoint": archive, "config": config}
    with watch(seen := Dependencies()), pytest.raises(bridge.InputError, match="action"):
        read_policy(make_profile({"source": source}))
    assert set(seen.files) == {archive, config}
    assert seen.unchanged()


class ToyKeys(Section):
    config: FilePath | None = Field(None, description="Toy: its settings.")


TOY = Framework(name="toy", keys=(ToyKeys,), signs=Signs((rb"toy_actor",), ("nn/*.pth",)))


def load_toy(profile):
    weights = Weights(read_torch_file(profile.source.checkpoint)["toy_actor"], "toy")
    network = Network([weights.mlp("Tanh", activate_last=False)])
    weights.refuse_unused("Toy", "")
    return Policy(inputs=(Input((3,)),), network=network, heads=(Continuous(2),), description="Toy")


def test_a_framework_is_one_package_and_one_row(tmp_path, monkeypatch):
    monkeypatch.setattr(detect, "FRAMEWORKS", (TOY, *FRAMEWORKS))
    monkeypatch.setitem(sys.modules, "bridge.sources.toy.find", types.SimpleNamespace())
    monkeypatch.setitem(sys.modules, "bridge.sources.toy.load", types.SimpleNamespace(load=load_toy))
    actor = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2))
    (tmp_path / "nn").mkdir()
    torch.save({"toy_actor": actor.state_dict()}, file := tmp_path / "nn/best.pth")
    assert detect.recognize(tmp_path) is TOY
    assert bridge.convert(file, tmp_path / "{run}.onnx", source={"config": "any"}).description == "Toy"
    x = torch.randn(5, 3)
    assert torch.allclose(bridge.build(file).policy.network([x], None, None)[0], actor(x))

    with detect.open_checkpoint(make_profile({"source": {"checkpoint": file, "layers": ["Tanh"]}}).source) as opened:
        assert opened.framework.name == "torch"


def test_frameworks_may_share_a_key_of_one_type():
    description = join_keys((*FRAMEWORKS, TOY)).model_fields["config"].description
    assert "config.json" in description
    assert "Toy" in description

    class Clashing(Section):
        config: int = 0

    with pytest.raises(TypeError, match="config"):
        join_keys((*FRAMEWORKS, Framework(name="other", keys=(Clashing,))))


def test_detection_imports_no_torch():
    code = "import sys, pathlib, bridge.sources.detect as d; d.recognize(pathlib.Path()); exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=CASES)


def test_a_question_names_a_file_by_its_place_in_the_archive(tmp_path):
    run = shutil.copytree(CASES / "skrl1_ppo_shared/logs", tmp_path / "logs", ignore=shutil.ignore_patterns("*.yaml"))
    archive = shutil.make_archive(tmp_path / "packed", "zip", run)
    profile = make_profile({"source": {"checkpoint": archive}})
    with detect.open_checkpoint(profile.source) as opened, pytest.raises(MissingKeyError) as asked:
        read_policy(profile, opened)
    assert asked.value.reason.startswith(archive)
    assert str(asked.value).startswith(archive)


@pytest.mark.parametrize(
    ("case", "pattern"),
    [("rlgames_ppo_isaac", "walker.pth"), ("mlagents_ppo_normalized", "checkpoint.pt"), ("sb3_dqn", "model.zip")],
)
def test_a_checkpoint_is_the_same_from_a_folder_below_it(case, pattern, tmp_path, monkeypatch):
    file = next(shutil.copytree(CASES / case, tmp_path / case).rglob(pattern))
    (file.parent / "below").mkdir()
    monkeypatch.chdir(file.parent / "below")
    output = tmp_path / "{run}.onnx"
    assert bridge.convert(f"../{file.name}", output).output == bridge.convert(file, output).output
