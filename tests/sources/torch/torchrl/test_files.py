"""The ways in which TorchRL's users save a policy."""

import json
import random
import re
import runpy
import shutil
import sys

import pytest
import torch
from torchrl import envs
from torchrl.checkpoint import Checkpoint, StateDictCheckpointAdapter

import bridge
from bridge.errors import InputError, MissingKeyError
from bridge.sources.torch.checkpoint import read_checkpoint
from tests.paths import CASES

CASE = CASES / "torchrl_tanhnormal"


@pytest.fixture
def trained():
    saved = torch.load(CASE / "checkpoint.pt")
    policy = runpy.run_path(str(CASE / "policy.py"))["make_policy"]()
    norm = envs.ObservationNorm(torch.zeros(8), torch.ones(8), ["observation"])
    policy.load_state_dict(saved["policy"])
    norm.load_state_dict(saved["obs_norm"])
    return policy, norm


def convert(checkpoint, tmp_path, **source):
    """The case's recording, made by TorchRL, is the judge."""
    source = {"factory": f"{CASE}/policy.py:make_policy"} | source
    return bridge.convert(checkpoint, tmp_path / "m.onnx", source=source, recording=CASE / "reference.npz")


@pytest.mark.parametrize("form", ["directory", "archive"])
def test_a_checkpoint_folder(trained, tmp_path, form):
    policy, norm = trained
    optimizer = torch.optim.Adam(policy.parameters())
    Checkpoint(format=form, policy=policy, norm=norm, optimizer=optimizer, step={"n": 3}).save(tmp_path / "run")
    assert convert(tmp_path / "run", tmp_path, observation_norm="norm").ok


@pytest.mark.parametrize(("payload", "works"), [("torch", True), ("consolidated", False)])
def test_other_payloads_are_read_or_named(trained, tmp_path, payload, works):
    checkpoint = Checkpoint(norm=trained[1])
    checkpoint.register("policy", trained[0], adapter=StateDictCheckpointAdapter(payload))
    checkpoint.save(tmp_path / "run")
    if works:
        assert convert(tmp_path / "run", tmp_path, observation_norm="norm").ok
    else:
        with pytest.raises(InputError, match="payload_format"):
            convert(tmp_path / "run", tmp_path)


def test_a_manifest_cannot_point_outside_its_folder(trained, tmp_path):
    Checkpoint(policy=trained[0]).save(tmp_path / "run")
    manifest = json.loads((tmp_path / "run/manifest.json").read_text())
    shutil.move(tmp_path / "run" / manifest["components"]["policy"]["path"], tmp_path / "outside")
    manifest["components"]["policy"]["path"] = "../outside"
    (tmp_path / "run/manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError) as error:
        convert(tmp_path / "run", tmp_path)
    assert error.value.code == "unsafe-path"


def test_a_half_copied_folder_is_named(trained, tmp_path):
    Checkpoint(policy=trained[0]).save(tmp_path / "run")
    next((tmp_path / "run").rglob("*.memmap")).write_bytes(b"1234")
    with pytest.raises(InputError, match="cut off"):
        convert(tmp_path / "run", tmp_path)


def test_pickled_modules_are_read_as_data(trained, tmp_path):
    torch.save({"actor": trained[0], "transform": envs.Compose(trained[1]).state_dict()}, tmp_path / "whole.pt")
    assert convert(tmp_path / "whole.pt", tmp_path, observation_norm="transform.transforms.0").ok


def test_a_saved_observation_norm_is_not_forgotten(tmp_path):
    with pytest.raises(MissingKeyError) as error:
        convert(CASE / "checkpoint.pt", tmp_path)
    assert error.value.keys == {"source.observation_norm": "obs_norm"}


def test_a_saved_vecnorm_is_not_forgotten(trained, tmp_path):
    env = envs.TransformedEnv(envs.PendulumEnv(), envs.VecNormV2(["th"]))
    env.rollout(3)
    torch.save({"policy": trained[0].state_dict(), "env": env.transform.state_dict()}, tmp_path / "c.pt")
    with pytest.raises(MissingKeyError, match="VecNorm"):
        convert(tmp_path / "c.pt", tmp_path)


def test_a_bare_file_asks_for_its_factory_and_its_statistics_at_once(tmp_path):
    with pytest.raises(MissingKeyError) as error:
        bridge.convert(CASE / "checkpoint.pt", tmp_path / "m.onnx")
    assert list(error.value.keys) == ["source.factory", "source.observation_norm"]


FACTORY = """
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl import envs, modules

def make():
    net = modules.MultiAgentMLP(4, 2, 3, centralized=False, share_params=True, num_cells=[8])
    return TensorDictSequential(
        envs.ObservationNorm(in_keys=["observation"], standard_normal=True),
        TensorDictModule(modules.MLP(out_features=4, num_cells=[8]), ["observation"], ["hidden"]),
        TensorDictModule(net, ["hidden"], ["action"]),
    )
"""


def test_lazy_layers_and_tensordict_parameters_take_their_saved_shapes(tmp_path):
    (tmp_path / "lazy.py").write_text(FACTORY)
    policy, x = runpy.run_path(str(tmp_path / "lazy.py"))["make"](), torch.randn(5, 3, 6)
    for buffer in policy[0].loc, policy[0].scale:
        buffer.materialize((6,))
        buffer.uniform_(1, 2)
    wanted = policy(observation=x)[-1][:, 0].detach()
    torch.save(policy.state_dict(), tmp_path / "p.pt")
    module = bridge.build(tmp_path / "p.pt", source={"factory": f"{tmp_path}/lazy.py:make"})
    torch.testing.assert_close(module(x[:, 0])[-1], wanted)


def test_an_lstm_needs_no_second_exporter(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    case = CASES / "torchrl_lstm"
    assert bridge.convert(case / "profile.yaml", tmp_path / "m.onnx", recording=case / "reference.npz").ok


def test_a_mutated_folder_is_read_or_refused(trained, tmp_path):
    Checkpoint(policy=trained[0]).save(tmp_path / "run")
    rng, files, refused = random.Random(0), sorted((tmp_path / "run").rglob("*.json")), 0
    for _ in range(200):
        file = rng.choice(files)
        text = file.read_text()
        token = rng.choice(list(re.finditer(r'"[^"]*"|\d+', text)))
        other = rng.choice(["null", "-1", "1e99", "[]", "{}", '""', '"../x"', '"dict"', "99999999999999999999"])
        file.write_text(text[: token.start()] + other + text[token.end() :])
        try:
            read_checkpoint(tmp_path / "run")
        except InputError:
            refused += 1
        file.write_text(text)
    assert 0 < refused < 200
