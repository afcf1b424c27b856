"""Finding a run's checkpoint and settings, asking for the rest, and leaving what 0.1.0 converted as it was."""

import shutil

import numpy as np
import pytest
import torch
from torch import nn

import bridge
from bridge.batch.discover import discover
from bridge.checkpoints.settings import read_settings
from bridge.errors import InputError, MissingKeyError
from tests.sources.isaac_lab.runs import converted, copy_case
from tests.sources.onnx.playing import export

RUNS = {"rlgames_ppo_isaac": "last_walker_ep_3", "rslrl2_ppo_normalized": "model_10", "skrl1_ppo_shared": "agent_128"}


def run_of(name, folder):
    checkpoint = copy_case(name, folder)
    return checkpoint if checkpoint.is_dir() else checkpoint.parents[1]


def description(checkpoint, **source):
    return bridge.build(checkpoint, source=source).policy.description


@pytest.mark.parametrize("name", RUNS)
def test_a_run_stands_for_its_latest_checkpoint_also_in_a_tree_or_an_archive(name, tmp_path):
    run = run_of(name, tmp_path)
    assert RUNS[name] in description(run)
    assert discover(tmp_path, None) == discover(run, None) == discover(run.parent / "*", None) == [run]
    assert RUNS[name] in description(shutil.make_archive(tmp_path / "packed", "zip", run.parent))


def test_the_best_checkpoint_can_be_asked_for(tmp_path):
    assert description(run_of("rlgames_ppo_isaac", tmp_path), checkpoint_kind="best").endswith(", walker.pth")
    assert "best_agent" in description(run_of("skrl1_ppo_shared", tmp_path), checkpoint_kind="best")
    with pytest.raises(InputError, match="no one best"):
        description(run_of("rslrl2_ppo_normalized", tmp_path), checkpoint_kind="best")


def test_a_link_finds_the_settings_of_its_target(tmp_path):
    (tmp_path / "latest.pth").symlink_to(copy_case("rlgames_ppo_isaac", tmp_path))
    assert "rl_games" in description(tmp_path / "latest.pth")


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("rlgames_sac_bounds", {"source.config", "actions.low", "actions.high"}),
        ("rlgames_ppo_multidiscrete_masked", {"source.config"}),
        ("rslrl2_ppo_normalized", {"source.activation"}),
        ("rslrl5_ppo_gru_state_std", {"source.config"}),
        ("skrl2_ppo_multicategorical", {"source.config", "actions.branches"}),
    ],
)
def test_without_settings_all_is_asked_for_at_once(name, keys, tmp_path):
    checkpoint = copy_case(name, tmp_path)
    for settings in tmp_path.rglob("agent.yaml"):
        settings.unlink()
    with pytest.raises(MissingKeyError) as asked:
        bridge.build(checkpoint)
    assert set(asked.value.keys) == keys


def test_rsl_rl_needs_only_its_activation(tmp_path):
    run = run_of("rslrl2_ppo_normalized", tmp_path)
    expected = bridge.convert(run, tmp_path / "a.onnx")
    lone = shutil.copy(run / "model_10.pt", tmp_path / "walker.pt")
    bridge.convert(lone, tmp_path / "b.onnx", source={"activation": "elu"})
    x = [np.ones((1, 9), np.float32)]
    actions = [bridge.Runner(path, seed=0).act(x).continuous for path in (expected.output, tmp_path / "b.onnx")]
    np.testing.assert_array_equal(*actions)


def test_groups_may_come_in_any_order_or_as_one_vector(tmp_path):
    run, x = run_of("rslrl5_ppo_groups", tmp_path), torch.randn(4, 9).numpy()
    with pytest.raises(MissingKeyError, match=r"key: joints.*key: command"):
        converted(run, tmp_path)
    flat = converted(run, tmp_path, observations=[{"shape": [9]}])(x)
    swapped = converted(run, tmp_path, observations=[{"shape": [3], "key": "command"}, {"shape": [6], "key": "joints"}])
    name = "deterministic_continuous_actions"
    np.testing.assert_allclose(swapped(x[:, 6:], x[:, :6])[name], flat[name], atol=1e-6)


def test_a_profile_with_layers_or_a_factory_still_reads_a_plain_torch_file(tmp_path):
    file = run_of("rslrl2_ppo_normalized", tmp_path) / "model_10.pt"
    weights, x = torch.load(file)["model_state_dict"], torch.randn(4, 9)
    actor = nn.Sequential(nn.Linear(9, 24), nn.Tanh(), nn.Linear(24, 16), nn.Tanh(), nn.Linear(16, 3))
    nn.ModuleDict({"actor": actor}).load_state_dict(weights, strict=False)
    (tmp_path / "own.py").write_text(
        "from torch import nn\n"
        "def actor(): return nn.Sequential(nn.Linear(9, 24), nn.Tanh(), nn.Linear(24, 16), nn.Tanh(), nn.Linear(16, 3))"
    )
    (tmp_path / "lone").mkdir()
    shutil.copy(file, tmp_path / "lone")
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "lone")
    layers = [{"linear": "0"}, "Tanh", {"linear": "2"}, "Tanh", {"linear": "4"}]
    for checkpoint in (file, archive):
        for network in ({"layers": layers}, {"factory": f"{tmp_path}/own.py:actor"}):
            source = {"weights": "model_state_dict.actor", "outputs": "actions", "normalizer": "none"} | network
            outputs = converted(checkpoint, tmp_path, source=source, observations=[{"shape": [9]}])(x.numpy())
            np.testing.assert_allclose(outputs["deterministic_continuous_actions"], actor(x).detach(), atol=1e-5)


@pytest.mark.parametrize("name", RUNS)
def test_a_folder_with_an_exported_model_or_a_profile_still_gives_only_that(name, tmp_path):
    run = run_of(name, tmp_path)
    (run / "exported").mkdir()
    model = export(run / "exported/policy.onnx", lambda x: x.tanh(), [], {"obs": torch.zeros(1, 2)}, ["actions"])
    assert discover(run, None) == discover(tmp_path, None) == [model]
    model.rename(run / "policy.onnx")
    if not name.startswith("rsl"):  # Its checkpoints lie beside the model, so there was no one file to take.
        assert "ONNX" in description(shutil.make_archive(tmp_path / "packed", "zip", run))
    (run / "policy.onnx").unlink()
    (run / "walker.yaml").write_text("source: {checkpoint: any.pt}")
    assert discover(run, None) == [run / "walker.yaml"]


def test_settings_are_read_without_running_their_tags(tmp_path):
    (tmp_path / "agent.yaml").write_text(
        f"a: !!python/tuple [1, 2]\nb: !!python/object/apply:os.mkdir ['{tmp_path}/ran']\nc: !!python/name:own.Model\n"
    )
    settings = read_settings(tmp_path / "agent.yaml")
    assert (settings.items("a"), settings.text("c")) == ([1, 2], "own.Model")
    assert not (tmp_path / "ran").exists()


def test_the_best_checkpoint_is_not_named_by_the_latest_step(tmp_path):
    run, best = run_of("rlgames_ppo_isaac", tmp_path), {"checkpoint_kind": "best"}
    file = run / "nn/walker.pth"
    torch.save(torch.load(file, weights_only=False) | {"epoch": 1}, file)
    assert bridge.convert(run, tmp_path / "{step}.onnx", source=best).output == str(tmp_path / "1.onnx")
    with pytest.raises(InputError, match="records none"):
        bridge.convert(run_of("skrl1_ppo_shared", tmp_path), tmp_path / "{step}.onnx", source=best)


def test_a_resumed_run_stands_for_the_checkpoint_of_the_most_frames(tmp_path):
    run = run_of("rlgames_ppo_isaac", tmp_path)
    for frames in (1000, 9000, 20000):
        shutil.copy(run / "nn/walker.pth", run / f"nn/last_walker_frame_{frames}_rew_1.5.pth")
    assert "frame_20000_" in description(run)
