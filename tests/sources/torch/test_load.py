"""Files of weights: where they sit, what must fit, and what is never run."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import bridge
from bridge.errors import InputError, MissingKeyError
from bridge.init import draft_profile
from tests.paths import CASES, ROOT
from tests.sources.torch import networks
from tests.sources.torch.networks import mlp
from tests.traps import Trap

X = torch.randn(7, 4, generator=torch.Generator().manual_seed(0)) * 2
MLP = {"factory": f"{networks.__file__}:mlp", "outputs": "actions"}


def assert_acts_as(file, net, x=X):
    np.testing.assert_allclose(file(x)["deterministic_continuous_actions"], net(x).detach(), atol=1e-4)


def prefixed(net, prefix):
    return {prefix + name: value for name, value in net.state_dict().items()}


LAYOUTS = {
    "bare": lambda net: net.state_dict(),
    "compiled and parallel": lambda net: prefixed(net, "_orig_mod.module."),
    "training dict": lambda net: {"step": 5, "best": np.float64(2), "model": {"pi": net.state_dict(), "v": mlp(4, 1)}},
    "tuple": lambda net: (net.state_dict(), mlp(6, 1).state_dict()),
    "identical target": lambda net: {"actor": net.state_dict(), "target": net.state_dict()},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_weights_are_found_where_they_sit(convert, save, layout):
    net = mlp()
    assert_acts_as(convert(save(LAYOUTS[layout](net)), **MLP), net)


def test_a_pickled_module_is_read_as_weights(convert, tmp_path):
    net = mlp()
    torch.save(net, tmp_path / "net.pt")
    assert_acts_as(convert(tmp_path / "net.pt", **MLP), net)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_any_precision_converts(convert, save, dtype):
    net = mlp().to(dtype)
    assert_acts_as(convert(save(net.state_dict()), **MLP), net.float())


def test_an_old_file_saved_on_a_gpu_converts(convert, save):
    net = mlp()
    path = save(net.state_dict(), _use_new_zipfile_serialization=False)
    assert b"X\x03\0\0\0cpu" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0"))
    assert_acts_as(convert(path, **MLP), net)


def test_safetensors_are_read(convert, tmp_path):
    net, index, body = mlp(), {"__metadata__": {"format": "pt"}}, b""
    for name, value in net.state_dict().items():
        start, body = len(body), body + value.numpy().tobytes()
        index[name] = {"dtype": "F32", "shape": list(value.shape), "data_offsets": [start, len(body)]}
    header = json.dumps(index).encode()
    (tmp_path / "m.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + body)
    assert_acts_as(convert(tmp_path / "m.safetensors", **MLP), net)


def test_two_networks_that_fit_need_a_choice(convert, save):
    actor, target = mlp(), mlp()
    path = save({"target": target.state_dict(), "actor": actor.state_dict()})
    with pytest.raises(MissingKeyError, match="under target, actor"):
        convert(path, **MLP)
    assert_acts_as(convert(path, **MLP, weights="actor"), actor)


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        (lambda state: state.pop("2.bias"), "weights-mismatch", "Missing from the file: 2.bias"),
        (lambda state: state.update(gain=torch.ones(2)), "weights-mismatch", "Unexpected in the file: gain"),
        (lambda state: state.update({"2.bias": torch.ones(3)}), "weights-mismatch", r"2.bias is \[2\] but was saved"),
        (lambda state: state["0.weight"][1].fill_(torch.nan), "nan-weights", "0.weight"),
    ],
)
def test_weights_must_fit_exactly(convert, save, change, code, words):
    state = mlp().state_dict()
    change(state)
    with pytest.raises(InputError, match=words) as error:
        convert(save(state), **MLP)
    assert error.value.code == code


def test_part_of_a_state_dict_is_taken_only_when_named(convert, save):
    net = mlp()
    path = save(nn.Sequential(nn.LayerNorm(4), net).state_dict())
    with pytest.raises(InputError, match="Those under 1 fit"):
        convert(path, **MLP)
    assert_acts_as(convert(path, **MLP, weights="1"), net)


def test_weights_of_a_part_suggest_that_part(convert):
    case = CASES / "torch_ddpg_noise"
    with pytest.raises(InputError, match="submodule: actor"):
        convert(case / "actor_ddpg", factory=f"{case}/ddpg_agent.py:Agent", args=[[7], 2], outputs="actions")


def test_a_network_inside_a_plain_object(convert, save):
    net, keys = mlp(), MLP | {"factory": f"{networks.__file__}:Trainer"}
    with pytest.raises(MissingKeyError, match="one of actor, critic"):
        convert(save(net.state_dict()), **keys)
    assert_acts_as(convert(save(net.state_dict()), **keys, submodule="actor"), net)


def test_an_environment_is_stood_in_for_without_made_up_bounds(convert, save):
    import gymnasium

    env = gymnasium.make_vec("Pendulum-v1")
    agent, profile = networks.Sac(env), {"observations": [{"shape": [3]}], "actions": {"continuous": 1}}
    keys = {"factory": f"{networks.__file__}:Sac", "method": "get_action", "outputs": ["ignore", "ignore", "actions"]}
    with pytest.raises(MissingKeyError, match="reads the bounds"):
        convert(save(agent.state_dict()), profile, **keys)
    profile["actions"] = {"continuous": 1, "low": -2, "high": 2}
    assert_acts_as(convert(save(agent.state_dict()), profile, **keys), lambda x: agent.get_action(x)[2], X[:, :3])


def test_random_numbers_that_were_never_saved_are_refused(convert, save):
    with pytest.raises(InputError) as error:
        convert(save(networks.Unregistered().state_dict()), **MLP | {"factory": f"{networks.__file__}:Unregistered"})
    assert error.value.code == "unsaved-weights"


def test_statistics_outside_the_submodule_are_not_forgotten(convert, save):
    agent = networks.Normalizing()
    keys = MLP | {"factory": f"{networks.__file__}:Normalizing", "submodule": "actor"}
    with pytest.raises(MissingKeyError, match="mean: obs_mean"):
        convert(save(agent.state_dict()), **keys)
    assert_acts_as(convert(save(agent.state_dict()), **keys, normalizer={"mean": "obs_mean"}), agent)


def test_statistics_beside_the_file_are_not_forgotten(convert, save, tmp_path):
    path = save(mlp().state_dict())
    assert "normalizer-unrecorded" in convert(path, **MLP).codes
    np.savez(tmp_path / "obs_rms.npz", mean=np.zeros(4), var=np.ones(4))
    with pytest.raises(MissingKeyError, match=r"file: .*obs_rms\.npz"):
        convert(path, **MLP)
    assert "normalizer-unrecorded" not in convert(path, **MLP, normalizer="none").codes


DDPG = [{"linear": "fc1"}, {"layer_norm": "bn1"}, "relu", {"linear": "fc2"}, {"layer_norm": "bn2"}, "relu"]


def test_a_layer_list_needs_no_code(convert):
    case, layers = CASES / "torch_ddpg_noise", [*DDPG, {"linear": "mu"}, "tanh"]
    recorded = np.load(case / "reference.npz")
    got = convert(case / "actor_ddpg", layers=layers, outputs="actions")(recorded["obs_0"])
    np.testing.assert_allclose(got["continuous_actions"], recorded["continuous"], atol=1e-4)
    with pytest.raises(InputError, match=r"leaves out bn1\.weight"):
        convert(case / "actor_ddpg", layers=layers[:1] + layers[2:], outputs="actions")


def test_a_layer_list_with_convolutions(convert, save):
    net = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.LeakyReLU(0.3), nn.Flatten(), nn.Linear(48, 2))
    x = torch.rand(5, 3, 6, 8)
    net(x * 3)
    layers = [{"conv": 0, "stride": 2, "padding": 1}, {"batch_norm": 1}, {"activation": "LeakyReLU", "slope": 0.3}]
    file = convert(
        save(net.state_dict() | prefixed(mlp(), "critic.")),
        {"observations": [{"shape": [3, 6, 8], "range": [0, 255]}]},
        layers=[{"scale": 1 / 255}, *layers, {"linear": 4}],
        ignore_weights="critic",
        outputs="actions",
    )
    assert_acts_as(file, net.eval(), x)


def write_program(kind, net, path):
    if kind == "export":
        return torch.export.save(torch.export.export(net, (X[:1],)), path)
    return (torch.jit.script(net) if kind == "script" else torch.jit.trace(net, X[:1])).save(path)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["script", "trace", "export"])
def test_a_program_is_opened_only_when_the_profile_asks(convert, tmp_path, monkeypatch, kind):
    net, path = mlp().eval(), tmp_path / "program.pt2"
    write_program(kind, net, path)
    with monkeypatch.context() as patch, pytest.raises(MissingKeyError, match="program: true"):
        for loader in (torch.jit, torch.export, torch):
            patch.setattr(loader, "load", lambda *_, **__: pytest.fail("opened"))
        convert(path, outputs="actions")
    assert_acts_as(convert(path, program=True, outputs="actions"), net)


def test_no_pickled_code_runs(convert, save, tmp_path):
    net = mlp()
    path = save({"model": net.state_dict(), "note": Trap(tmp_path / "marker")})
    assert_acts_as(convert(path, **MLP), net)
    with pytest.raises(InputError, match="no TorchScript"):
        convert(path, program=True, outputs="actions")
    assert not (tmp_path / "marker").exists()


def test_a_half_copied_file_is_named(convert, save):
    path = save(mlp().state_dict())
    assert zipfile.is_zipfile(path)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(InputError, match="cut off"):
        convert(path, **MLP)


def test_init_marks_what_a_bare_file_lacks(tmp_path):
    result = draft_profile(CASES / "torch_ddpg_noise/actor_ddpg", tmp_path / "p.yaml", policy=None, force=False)
    assert result.missing == ("source.layers", "source.outputs", "source.normalizer")


@pytest.mark.parametrize(("name", "case"), [("torch", "torch_cleanrl_ppo"), ("torchrl", "torchrl_tanhnormal")])
def test_the_example_profiles_work(tmp_path, name, case):
    shutil.copytree(CASES / case, tmp_path / "tests/cases" / case)
    (tmp_path / "configs").mkdir()
    result = bridge.convert(shutil.copy(ROOT / f"configs/{name}.yaml", tmp_path / "configs"))
    assert result.findings == () and Path(result.output).resolve().parent == tmp_path / "out"
