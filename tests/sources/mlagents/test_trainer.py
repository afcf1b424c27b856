"""Unity's own trainer.

Each folder in `runs` was saved and exported by the actor of the mlagents release in its name, with perturbed weights.
`reference.npz` holds that actor's greedy actions.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from torch.nn import functional

import bridge
from bridge.batch.plan import make_plan
from bridge.errors import CheckError, InputError, MissingKeyError, ObservationMismatchError, UnsupportedError
from bridge.profile import make_profile
from bridge.sources.detect import open_checkpoint
from tests.paths import CASES
from tests.policies import File
from tests.unity.assets import writing

HERE = Path(__file__).parent
RUNS = HERE / "runs"
WALKER = CASES / "mlagents_ppo_normalized/results/run1/Walker"
GREEDY = "deterministic_continuous_actions"
SENSOR = "network_body.observation_encoder.processors.0."


def case_file(name):
    return next((CASES / f"mlagents_{name}").rglob("checkpoint.pt"))


def convert(checkpoint, tmp_path, shapes=None, **keys):
    profile = {"source": {"checkpoint": str(checkpoint)}}
    if shapes:
        profile["observations"] = [shape if isinstance(shape, dict) else {"shape": shape} for shape in shapes]
    return bridge.convert(profile, tmp_path / "m.onnx", **({"target": "3.0.0"} | keys))


def changed(checkpoint, tmp_path, change):
    content = torch.load(checkpoint)
    change(content["Policy"])
    torch.save(content, tmp_path / "changed.pt")
    return tmp_path / "changed.pt"


def codes(result):
    return {finding.code for finding in result.findings}


@pytest.mark.parametrize("run", sorted(RUNS.iterdir()), ids=lambda run: run.name)
def test_a_lone_file_of_each_release_acts_as_its_actor(run, tmp_path):
    recorded = np.load(run / "reference.npz")
    shapes = [{"shape": recorded[name].shape[1:]} for name in sorted(recorded) if name.startswith("obs_")]
    lone = shutil.copy(run / "Agent/checkpoint.pt", tmp_path)
    result = convert(lone, tmp_path, shapes, recording=run / "reference.npz")
    assert result.compared_with == ("module", "recording")
    assert ("release-assumed" in codes(result)) == run.name.startswith("0.22")


@pytest.mark.parametrize("twin", sorted(RUNS.glob("*/Agent/*.onnx")), ids=lambda twin: twin.parent.parent.name)
def test_a_twin_gives_the_sensors_and_is_compared_with(twin, tmp_path):
    run = twin.parent.parent
    assert convert(run, tmp_path, recording=run / "reference.npz").compared_with == ("module", "original", "recording")


def test_a_difference_from_the_twin_stops_the_conversion(tmp_path):
    folder = shutil.copytree(RUNS / "1.1.0_goal_memory/Agent", tmp_path / "Agent")
    other = changed(folder / "checkpoint.pt", tmp_path, lambda own: own["network_body.lstm.lstm.bias_hh_l0"].add_(1))
    other.replace(folder / "checkpoint.pt")
    with pytest.raises(CheckError, match="original model"):
        convert(folder, tmp_path)


def test_an_export_of_other_weights_only_gives_the_sensors(tmp_path):
    folder = shutil.copytree(RUNS / "0.28.0_fully_connected/Agent", tmp_path / "Agent")
    name = "action_model._discrete_distribution.branches.0.weight"
    changed(folder / "checkpoint.pt", tmp_path, lambda own: own[name].neg_()).replace(folder / "checkpoint.pt")
    (tmp_path / "Agent.onnx").write_bytes(b"\x08\x07 cut off")
    result = convert(folder, tmp_path)
    assert result.compared_with == ("module",)
    assert [sensor.shape for sensor in result.behavior.sensors] == [(3, 6, 7), (2,)]


def test_an_image_that_fits_the_weights_but_not_the_twin_is_refused(tmp_path):
    with pytest.raises(ObservationMismatchError):
        convert(RUNS / "0.28.0_fully_connected", tmp_path, [[3, 7, 6], [2]])


def plain_encoder(layers):
    def encode(x, take):
        for index, (kernel, stride) in enumerate(layers):
            conv = take(f"conv_layers.{2 * index}", 4, x.shape[1], kernel, kernel)
            x = functional.leaky_relu(functional.conv2d(x, *conv, stride))
        return functional.leaky_relu(functional.linear(x.flatten(1), *take("dense.0", 8, x[0].numel())))

    return encode


def resnet(x, take):
    for start in (0, 4, 8):
        x = functional.conv2d(x, *take(f"sequential.{start}", 4, x.shape[1], 3, 3), padding=1)
        x = functional.max_pool2d(x, 3, 2)
        for block in (start + 2, start + 3):
            inner = x
            for index in (1, 3):
                conv = take(f"sequential.{block}.layers.{index}", 4, 4, 3, 3)
                inner = functional.conv2d(functional.silu(inner), *conv, padding=1)
            x = x + inner
    return functional.linear(functional.silu(x).flatten(1), *take("dense", 8, x[0].numel())).relu()


@pytest.mark.parametrize(
    "encode",
    [plain_encoder([(8, 4), (4, 2), (3, 1)]), plain_encoder([(3, 1), (3, 1)]), resnet],
    ids=["nature_cnn", "match3", "resnet"],
)
def test_the_encoders_that_are_too_large_to_store(encode, tmp_path):
    torch.manual_seed(0)
    saved = torch.load(WALKER / "checkpoint.pt")["Policy"]
    own = {name: value for name, value in saved.items() if "normalizer" not in name}

    def take(name, *shape):
        own[f"{SENSOR}{name}.weight"] = torch.randn(shape) / np.prod(shape[1:]) ** 0.5
        own[f"{SENSOR}{name}.bias"] = torch.randn(shape[0]) / 4
        return own[f"{SENSOR}{name}.weight"], own[f"{SENSOR}{name}.bias"]

    image = torch.rand(3, 2, 38, 47)
    mean = layer(own, "action_model._continuous_distribution.mu", body(own, encode(image, take)))
    torch.save({"Policy": own}, tmp_path / "visual.pt")
    got = File(convert(tmp_path / "visual.pt", tmp_path, [[2, 38, 47]]).output)(image.numpy())
    np.testing.assert_allclose(got[GREEDY], mean.clamp(-3, 3) / 3, atol=1e-5)
    with pytest.raises(ObservationMismatchError, match="last feature map"):
        convert(tmp_path / "visual.pt", tmp_path, [[2, 84, 84]])


def layer(own, name, x):
    return functional.linear(x, own[f"{name}.weight"], own[f"{name}.bias"])


def body(own, x):
    for index in (0, 2, 4):
        if f"network_body._body_endoder.seq_layers.{index}.weight" in own:
            x = functional.silu(layer(own, f"network_body._body_endoder.seq_layers.{index}", x))
    return x


def normalized(own, x, index=0):
    prefix = f"network_body.processors.{index}.normalizer."
    variance = own[f"{prefix}running_variance"] / own[f"{prefix}normalization_steps"]
    return ((x - own[f"{prefix}running_mean"]) / variance.sqrt()).clamp(-5, 5)


@pytest.mark.parametrize(("name", "size"), [("ppo_normalized", 8), ("sac_normalized", 6)])
def test_continuous_samples_follow_the_trainers_formula(name, size, tmp_path):
    torch.manual_seed(0)
    gaussian = "action_model._continuous_distribution"
    checkpoint = case_file(name)
    if name == "sac_normalized":  # So that the log-stds pass both ends of their range.
        checkpoint = changed(checkpoint, tmp_path, lambda own: own[f"{gaussian}.log_sigma.weight"].mul_(4))
    own = torch.load(checkpoint)["Policy"]
    x = torch.randn(300, size) * 10
    hidden = body(own, normalized(own, x))
    mean = layer(own, f"{gaussian}.mu", hidden)
    noise = torch.randn(mean.shape) * 2
    if name == "sac_normalized":
        log_std = layer(own, f"{gaussian}.log_sigma", hidden)
        assert log_std.max() > 2
        expected = (mean + noise * log_std.clamp(-20, 2).exp()).tanh()
    else:
        expected = (mean + noise * own[f"{gaussian}.log_sigma"].exp()).clamp(-3, 3) / 3
    result = convert(checkpoint, tmp_path)
    got = File(result.output)(x.numpy(), epsilon=noise.numpy())
    np.testing.assert_allclose(got["continuous_actions"], expected, atol=2e-4)
    assert ("tanh-applied" in codes(result)) == (name == "sac_normalized")


def test_discrete_samples_follow_the_masked_softmax(tmp_path):
    own = torch.load(case_file("poca_hybrid"))["Policy"]
    sensed = [own[f"network_body.processors.{index}.normalizer.running_mean"][None] for index in (0, 1)]
    hidden = body(own, torch.cat([normalized(own, x, index) for index, x in enumerate(sensed)], 1))
    mask = torch.tensor([1.0, 0, 1, 1, 1])
    file = File(convert(case_file("poca_hybrid"), tmp_path).output)
    got = file(*(x.expand(8000, -1).numpy() for x in sensed), action_masks=mask.expand(8000, -1).numpy())
    for index, allowed in enumerate(mask.split([3, 2])):
        logits = layer(own, f"action_model._discrete_distribution.branches.{index}", hidden)[0]
        shares = np.bincount(got["discrete_actions"][:, index].astype(int), minlength=len(allowed)) / 8000
        np.testing.assert_allclose(shares, (logits * allowed - 1e8 * (1 - allowed)).softmax(0), atol=0.02)


@pytest.mark.parametrize(
    ("checkpoint", "line"),
    [
        (case_file("ppo_visual"), "[{shape: [3, ..., ...]}, {shape: [4]}]"),
        (case_file("ppo_attention"), "[{shape: [..., 3]}, {shape: [4]}]"),
        (case_file("ppo_lstm_masked"), "[{shape: [...]}, {shape: [...]}]"),
    ],
    ids=["image", "buffer", "vectors"],
)
def test_what_is_not_recorded_is_asked_for_with_blanks(checkpoint, line, tmp_path):
    with pytest.raises(MissingKeyError) as caught:
        convert(checkpoint, tmp_path)
    assert caught.value.keys == {"observations": line}


def test_vectors_must_add_up(tmp_path):
    with pytest.raises(ObservationMismatchError, match="10 values in all"):
        convert(case_file("ppo_lstm_masked"), tmp_path, [[7], [4]])


def test_goals_that_sizes_do_not_show_are_asked_for_in_the_same_round(tmp_path):
    def without_normalizers(own):
        for name in [name for name in own if "normalizer" in name]:
            del own[name]

    lone = changed(RUNS / "1.1.0_two_goals/Agent/checkpoint.pt", tmp_path, without_normalizers)
    with pytest.raises(MissingKeyError) as caught:
        convert(lone, tmp_path)
    assert yaml.safe_load(caught.value.keys["observations"]) == [{"shape": ["..."], "goal": "..."}] * 3
    with pytest.raises(MissingKeyError, match="which sensors are goals"):
        convert(lone, tmp_path, [[1], [4], [4]])
    result = convert(lone, tmp_path, [{"shape": [1], "goal": True}, [4], {"shape": [4], "goal": True}])
    assert [fact[:8] for fact in result.facts if "is a goal" in fact] == ["sensor 0", "sensor 2"]
    with pytest.raises(ObservationMismatchError, match="5 values in all"):
        convert(lone, tmp_path, [{"shape": [1], "goal": True}, [4], [4]])


def test_a_plugins_weights_are_refused_by_name(tmp_path):
    plugin = changed(WALKER / "checkpoint.pt", tmp_path, lambda own: own.update({"gate.weight": torch.ones(2, 2)}))
    with pytest.raises(UnsupportedError, match=r"gate\.weight"):
        convert(plugin, tmp_path)


@pytest.fixture
def results(tmp_path):
    """Two runs. The first has two behaviors."""
    folder = tmp_path / "results"
    shutil.copytree(WALKER, folder / "first/Walker")
    shutil.copytree(case_file("poca_hybrid").parent, folder / "first/Striker")
    shutil.copytree(case_file("sac_normalized").parent, folder / "second/Walker")
    return folder


def planned(path, output, **keys):
    return {job.output.name: job.checkpoint.name for job in make_plan([path], output, **keys).entries}


def test_behaviors_are_policies_and_a_results_folder_is_a_batch(results, tmp_path):
    with pytest.raises(MissingKeyError, match="Striker, Walker"):
        convert(results / "first", tmp_path)
    with pytest.raises(InputError, match="2 runs: first, second"):
        convert(results, tmp_path)
    pattern = tmp_path / "{run}-{policy}-{step}.onnx"
    names = ["first-Striker-4992.onnx", "first-Walker-4992.onnx", "second-Walker-4992.onnx"]
    assert list(planned(results, pattern, policy="all")) == names
    assert list(planned(results / "*/*/*-*.pt", pattern)) == names


def test_which_file_of_a_behavior_is_taken(results, tmp_path):
    folder = results / "second/Walker"
    shutil.copy(WALKER / "checkpoint.pt", folder / "Walker-10000.pt")
    assert "checkpoint.pt" in convert(folder, tmp_path).description
    (folder / "checkpoint.pt").unlink()
    assert "Walker-10000.pt" in convert(folder.parent, tmp_path).description
    shutil.rmtree(results / "first")
    assert "Walker-10000.pt" in convert(results, tmp_path).description


def test_a_folder_with_exports_stands_for_those_unless_they_cannot_be_one_file(tmp_path):
    run = shutil.copytree(RUNS / "1.1.0_goal_memory", tmp_path / "results/run")
    shutil.copy(run / "Agent/Agent-77.onnx", run / "Agent.onnx")
    assert sorted(planned(run.parent, tmp_path / "out").values()) == ["Agent-77.onnx", "Agent.onnx"]
    assert planned(run.parent, tmp_path / "one.onnx") == {"one.onnx": "run"}


def test_a_prefab_gives_the_sizes_and_the_goal(tmp_path):
    def goal_of_three_or_three(own):
        for name in [name for name in own if "normalizer" in name]:
            del own[name]
        first = "network_body._body_endoder.layers.0.weight"
        own[first] = own[first][:, :6].clone()

    lone = changed(case_file("ppo_goal"), tmp_path, goal_of_three_or_three)
    goal = writing.script(15, 10, writing.VECTOR, "m_SensorName: Aim\nm_ObservationSize: 3\nm_ObservationType: 1")
    prefab = writing.save(tmp_path / "A.prefab", writing.agent(size=3, branches="05000000"), goal)
    result = convert(lone, tmp_path, behavior=prefab)
    assert [fact[:8] for fact in result.facts if "is a goal" in fact] == ["sensor 0"]


def test_a_profile_with_layers_still_reads_the_file_as_plain_torch(tmp_path):
    source = {"checkpoint": WALKER / "checkpoint.pt", "layers": ["network_body._body_endoder.seq_layers.0"]}
    with open_checkpoint(make_profile({"source": source}).source) as opened:
        assert opened.framework.name == "torch"


def test_check_reports_and_convert_mends_the_tanh_in_the_trainers_export(tmp_path):
    assert "tanh-missing" in codes(bridge.check(HERE / "sac_export.onnx"))
    assert "tanh-missing" not in codes(bridge.check(RUNS / "1.1.0_goal_memory/Agent/Agent-77.onnx"))
    result = convert(HERE / "sac_export.onnx", tmp_path, recording=HERE / "sac_export.npz")
    assert codes(result) == {"tanh-applied"}
    recorded = np.load(HERE / "sac_export.npz")
    got = File(result.output)(recorded["obs_0"])[GREEDY]
    np.testing.assert_allclose(got, recorded["continuous"], atol=1e-4)


def test_a_link_finds_the_twin_of_its_target(tmp_path):
    (tmp_path / "latest.pt").symlink_to(RUNS / "0.26.0_vectors/Agent/checkpoint.pt")
    assert "original" in convert(tmp_path / "latest.pt", tmp_path).compared_with
