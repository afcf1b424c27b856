"""Files as people keep them, old layouts, and damage."""

import base64
import io
import json
import pickle
import random
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
from stable_baselines3.common.vec_env import VecNormalize

import bridge
from bridge.errors import InputError, UnsupportedError
from bridge.sources.sb3.find import recognize, survey
from tests.mutations import rounds
from tests.nested import zipped
from tests.paths import CASES, ROOT
from tests.sources.sb3.training import BOUNDED, VECTOR, assert_same, environment, make, read
from tests.traps import Trap

CASE = CASES / "sb3_ppo_vecnormalize"


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in ("data", "policy.pth")}


def write(path, files):
    path.write_bytes(zipped(files))
    return path


def rewritten(path, target, change, **settings):
    files, buffer = members(path), io.BytesIO()
    torch.save(change(torch.load(io.BytesIO(files["policy.pth"]))), buffer, **settings)
    return write(target, files | {"policy.pth": buffer.getvalue()})


def test_it_goes_by_content_and_not_by_name(tmp_path):
    shutil.copy(CASE / "vecnormalize.pkl", tmp_path)
    shutil.copy(CASE / "model.zip", tmp_path / "lr_0.01")
    assert read(tmp_path).facts == read(tmp_path / "lr_0.01").facts != ()
    shutil.unpack_archive(CASE / "model.zip", tmp_path / "walker_500_steps")
    for path in (tmp_path / "walker_500_steps", tmp_path / "walker_500_steps" / "policy.pth"):
        assert "VecNormalize" in read(path).facts[0]
        assert (survey(path).run, survey(path).step) == ("walker", 500)
    assert (survey(tmp_path / "lr_0.01").run, survey(CASE / "model.zip").run) == ("lr_0.01", CASE.name)
    assert survey(CASE / "model.zip").step == 64
    assert not any(map(recognize, (tmp_path, tmp_path / "vecnormalize.pkl", CASE / "reference.npz", tmp_path / "no")))


def test_a_half_copied_zip_is_called_that(tmp_path):
    (tmp_path / "model.zip").write_bytes((CASE / "model.zip").read_bytes()[:9000])
    with pytest.raises(InputError, match=r"model\.zip is cut off"):
        read(tmp_path / "model.zip")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions(dtype, tmp_path):
    model = make("SAC", environment(VECTOR, BOUNDED))
    model.policy.to(dtype)
    model.save(tmp_path / "model.zip")
    model.policy.float()
    assert_same(model, bridge.convert(tmp_path / "model.zip", tmp_path / "model.onnx"))


def test_weights_saved_on_a_gpu(tmp_path, monkeypatch):
    model = make("PPO", environment())
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:1")
        model.save(tmp_path / "model.zip")
    assert b"cuda:1" in members(tmp_path / "model.zip")["policy.pth"]
    assert_same(model, bridge.convert(tmp_path / "model.zip", tmp_path / "model.onnx"))


def test_nan_is_named_where_it_reaches_an_action(tmp_path):
    model = make("PPO", VecNormalize(environment()), learn=8)
    model.policy.value_net.bias.data[0] = np.nan
    assert_same(model, bridge.convert(model, tmp_path / "model.onnx"))
    model.env.obs_rms.var[1] = np.nan
    for message in ("statistics hold NaN", r"NaN or infinity in action_net\.bias"):
        model.save(tmp_path / "model.zip")
        model.env.save(tmp_path / "vecnormalize.pkl")
        for given in (model, tmp_path / "model.zip"):
            with pytest.raises(InputError, match=message):
                bridge.convert(given, tmp_path / "nan.onnx")
        model.policy.action_net.bias.data[0] = np.nan
    assert not (tmp_path / "nan.onnx").exists()


def test_shared_layers_in_the_old_torch_format(tmp_path):
    """Before 1.8, `net_arch=[8, dict(pi=[6])]` was these same layers under other names."""
    model = make("PPO", environment(), net_arch=[8, 6])
    model.save(tmp_path / "new.zip")

    def rename(weights):
        old = {name.replace("policy_net.0", "shared_net.0"): values for name, values in weights.items()}
        return {name.replace("policy_net.2", "policy_net.0"): values for name, values in old.items()}

    old = rewritten(tmp_path / "new.zip", tmp_path / "old.zip", rename, _use_new_zipfile_serialization=False)
    assert_same(model, bridge.convert(old, tmp_path / "model.onnx"))


@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("sb3_ppo_mlp", "mlp_extractor.gate.weight"),
        ("sb3_ppo_mlp", "pi_features_extractor.norm.weight"),
        ("sb3_a2c_cnn", "pi_features_extractor.cnn.6.weight"),
        ("sb3_sac_bounds", "actor.latent_pi.1.weight"),
        ("sb3_recurrent_ppo", "lstm_actor.weight_hr_l0"),
    ],
)
def test_an_unknown_actor_weight_is_never_dropped(case, name, tmp_path):
    path = rewritten(CASES / case / "model.zip", tmp_path / "model.zip", lambda old: old | {name: torch.ones(3)})
    with pytest.raises(InputError, match=name.rpartition(".")[0]):
        read(path)


def test_stable_baselines_2_is_named(tmp_path):
    with pytest.raises(UnsupportedError, match="TensorFlow"):
        read(write(tmp_path / "ppo2.zip", {"data": '{"policy": {}}', "parameters": "x" * 64, "parameter_list": "[]"}))


def test_no_pickled_code_runs_and_sb3_is_not_imported(tmp_path):
    files, trap = members(CASE / "model.zip"), {"optimizer_class": Trap(tmp_path / "ran")}
    data, encoded = json.loads(files["data"]), {":serialized:": base64.b64encode(pickle.dumps(trap)).decode()}
    data |= dict.fromkeys(("policy_kwargs", "lr_schedule", "_last_obs", "_last_original_obs"), encoded)
    path = write(tmp_path / "model.zip", files | {"data": json.dumps(data)})
    rewritten(path, path, lambda weights: weights | {"value_net.hook": Trap(tmp_path / "ran")})
    statistics = pickle.loads((CASE / "vecnormalize.pkl").read_bytes())
    statistics.__dict__.update(trap, venv=None, class_attributes={}, returns=None)
    (tmp_path / "vecnormalize.pkl").write_bytes(pickle.dumps(statistics))
    script = (
        "import sys, pathlib, bridge; from bridge.sources.sb3 import find; path = pathlib.Path(sys.argv[1]);"
        "assert find.recognize(path) and find.survey(path) and 'torch' not in sys.modules;"
        "assert bridge.build(path).state_dict();"
        "assert not {'stable_baselines3', 'sb3_contrib', 'gymnasium', 'cloudpickle'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True, cwd=ROOT)
    assert not (tmp_path / "ran").exists()


def mutated(data, pick):
    data = bytearray(data)
    for _ in range(pick.randint(1, 3)):
        data[pick.randrange(min(len(data), 3000))] = pick.randrange(256)
    return bytes(data)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", ["sb3_ppo_vecnormalize", "sb3_ppo_dict", "sb3_sac_bounds"])
def test_damage_ends_in_a_policy_or_our_own_error(case, tmp_path):
    pick, original, outcomes = random.Random(case), members(CASES / case / "model.zip"), set()
    read_keys = ("policy_class", "policy_kwargs", "observation_space", "action_space", "_last_obs", "num_timesteps")
    for _ in rounds(120):
        files, data, key = dict(original), json.loads(original["data"]), pick.choice(read_keys)
        statistics, kind = (CASE / "vecnormalize.pkl").read_bytes(), pick.randrange(4)
        if kind == 0 and isinstance(data[key], dict) and ":serialized:" in data[key]:
            data[key][":serialized:"] = base64.b64encode(
                mutated(base64.b64decode(data[key][":serialized:"]), pick)
            ).decode()
        elif kind <= 1:
            data[key] = pick.choice([None, -1, "x", [], {}, {":serialized:": 3}, data["_last_obs"], np.inf])
        elif kind == 2:
            files["policy.pth"] = mutated(files["policy.pth"], pick)
        else:
            statistics = mutated(statistics, pick)
        (tmp_path / "vecnormalize.pkl").write_bytes(statistics)
        path = write(tmp_path / "model.zip", files | {"data": json.dumps(data)})
        try:
            outcomes.add(bool(survey(path) and read(path)))
        except InputError:
            outcomes.add(False)
    assert outcomes == {True, False}
