"""Checkpoints that Sample Factory's own model wrote (see make_runs.py), against the actions that it took."""

import json
import random
import shutil

import numpy as np
import pytest
import torch

import bridge
from bridge.errors import InputError, MissingKeyError, UnsupportedError
from bridge.profile import make_profile
from bridge.sources.read import read_policy
from bridge.sources.sample_factory.find import recognize, survey
from tests.mutations import rounds
from tests.paths import CASES, ROOT
from tests.traps import Trap

RUNS = ROOT / "tests" / "sources" / "sample_factory" / "runs"
GRU, TUPLE = (CASES / name / "experiment" for name in ("sf_gru_continuous", "sf_mlp_tuple"))
MIXED = {"continuous": 3, "branches": [3, 4]}
PROFILES = {
    "convnet_simple": {"actions": {"branches": [5]}},
    "convnet_atari": {"actions": {"continuous": 2}, "observations": [{"shape": [2, 44, 36]}]},
    "resnet": {"actions": {"continuous": 2}, "observations": [{"shape": [3, 13, 18]}]},
    "dict_lstm": {"actions": {"continuous": 3}},
    "separate_fixed_std": {},
    "mixed_tuple": {"actions": MIXED},
    "no_layers": {"source": {"action_space": "Discrete(6)"}},
    "limits": {"actions": {"continuous": 4}},
}


def unpacked(name, folder):
    shutil.unpack_archive(RUNS / f"{name}.zip", folder / name)
    return folder / name


def read(path, source=(), **keys):
    return read_policy(make_profile({"source": {"checkpoint": path, **dict(source)}, **keys}))


def edit(experiment, change):
    file = max(experiment.glob("*/checkpoint_*.pth"))
    content = torch.load(file, weights_only=False)
    change(content)
    torch.save(content, file)


def episode(experiment):
    reference = dict(np.load(experiment / "reference.npz"))
    arrays = [values for key, values in reference.items() if key.startswith("obs_")]
    return reference, [(values / 255 if values.ndim == 4 else values).astype(np.float32) for values in arrays]


@pytest.mark.parametrize("name", PROFILES)
def test_greedy_and_sampled_actions_are_sample_factorys(name, tmp_path):
    reference, observations = episode(unpacked(name, tmp_path))
    result = bridge.convert(RUNS / f"{name}.zip", tmp_path / "model.onnx", **PROFILES[name])
    assert {finding.code for finding in result.findings} <= {"memory-not-reset"}
    runner = bridge.Runner(result.output, deterministic=True)
    for step in range(len(observations[0])):
        continuous, discrete = runner.act([values[[step] * 3] for values in observations])
        for kind, ours in (("continuous", continuous), ("discrete", discrete)):
            np.testing.assert_allclose(ours[2], reference[kind][step] if kind in reference else [], atol=1e-4)

    count = 500 if observations[0].ndim == 4 else 4000
    continuous, discrete = bridge.Runner(result.output, seed=0).act([x[[0] * count] for x in observations])
    if "std" in reference:
        scores = (continuous - reference["continuous"][0]) / reference["std"][0]
        assert max(np.abs(scores.mean(0)).max(), np.abs(scores.std(0) - 1).max()) < 4 / count**0.5
    if "probabilities" in reference:
        counts = [
            np.bincount(column, minlength=n) for column, n in zip(discrete.T, result.behavior.branches, strict=True)
        ]
        np.testing.assert_allclose(np.concatenate(counts) / count, reference["probabilities"][0], atol=2 / count**0.5)


def test_samples_spread_as_sample_factorys_own_do_at_both_limits_of_the_std(tmp_path):
    reference, observations = episode(unpacked("limits", tmp_path))
    result = bridge.convert(tmp_path / "limits", tmp_path / "model.onnx", **PROFILES["limits"])
    samples = bridge.Runner(result.output, seed=0).act([observations[0][[0] * 8000]]).continuous
    np.testing.assert_allclose(reference["sampled_std"][0, :2], [1e-4, 1e4], rtol=0.03)
    np.testing.assert_allclose(samples.astype(float).std(0), reference["sampled_std"][0], rtol=0.04)


def test_a_masked_action_gives_way_to_the_next_most_likely(tmp_path):
    reference, observations = episode(unpacked("convnet_simple", tmp_path))
    result = bridge.convert(tmp_path / "convnet_simple", tmp_path / "model.onnx", actions={"branches": [5]})
    masks = np.arange(5) != reference["discrete"]
    chosen = bridge.Runner(result.output, deterministic=True).act(observations, masks * 1.0).discrete
    assert chosen.ravel().tolist() == (reference["probabilities"] * masks).argmax(1).tolist()


def test_the_action_space_is_asked_for_with_its_readings():
    with pytest.raises(MissingKeyError, match=r"continuous: 4.*branches: \[8\]") as caught:
        read(TUPLE)
    assert caught.value.keys == {"actions.branches": "[3, 5]"}
    with pytest.raises(InputError, match=r"needs 7 outputs.* has 8"):
        read(TUPLE, actions={"branches": [3, 4]})


@pytest.mark.parametrize(
    ("path", "actions"),
    [
        (TUPLE, {"branches": [5, 3]}),
        (TUPLE, {"continuous": 4}),
        (TUPLE, {"branches": [2, 4]}),
        (GRU, {"branches": [6]}),
    ],
)
def test_actions_that_fit_the_width_but_not_the_optimizer_are_doubted(path, actions):
    assert [finding.code for finding in read(path, actions=actions).findings] == ["action-space-doubted"]


def test_a_mixed_tuple_without_an_optimizer_needs_its_order(tmp_path):
    experiment = unpacked("mixed_tuple", tmp_path)
    edit(experiment, lambda content: content.pop("optimizer"))
    with pytest.raises(MissingKeyError, match="action_space"):
        read(experiment, actions=MIXED)
    source = {"action_space": "Tuple(Discrete(3), Box(2), Discrete(4), Box(1))"}
    assert bridge.convert(experiment, tmp_path / "a.onnx", source=source, recording=experiment / "reference.npz").ok


def test_a_flattened_discrete_is_undone(tmp_path):
    reference, observations = episode(unpacked("no_layers", tmp_path))
    result = bridge.convert(tmp_path / "no_layers", tmp_path / "model.onnx", actions={"branches": [2, 3]})
    chosen = bridge.Runner(result.output, deterministic=True).act([observations[0][:1]]).discrete
    assert tuple(chosen[0]) == divmod(reference["discrete"][0, 0], 3)


def test_branches_that_fit_both_flattened_and_not_are_asked_about(tmp_path):
    experiment, actions = unpacked("no_layers", tmp_path), {"branches": [1, 2, 3]}
    with pytest.raises(MissingKeyError, match=r"fits both .* Discrete\(6\)"):
        read(experiment, actions=actions)
    assert read(experiment, {"action_space": "Discrete(6)"}, actions=actions).heads[0].branches == (6,)


def test_bounds_clip_only_when_given(tmp_path):
    observations = np.load(GRU.parent / "reference.npz")["obs_0"].astype(np.float32)
    for bounds, clipped in (({}, False), ({"low": -0.01, "high": 0.01}, True)):
        result = bridge.convert(GRU, tmp_path / "model.onnx", actions={"continuous": 3, **bounds})
        assert (np.abs(bridge.Runner(result.output).act([observations]).continuous).max() < 0.011) == clipped


def test_an_unrecorded_image_size_is_asked_for(tmp_path):
    experiment, actions = unpacked("convnet_atari", tmp_path), {"continuous": 2}
    with pytest.raises(MissingKeyError, match=r"shape: \[2, "):
        read(experiment, actions=actions)
    with pytest.raises(InputError, match=r"\[2, 84, 84\] does not fit"):
        read(experiment, actions=actions, observations=[{"shape": [2, 84, 84]}])
    stacked = read(experiment, {"frame_stack": 2}, actions=actions, observations=[{"shape": [1, 44, 36]}])
    assert stacked.inputs[0].shape == (1, 44, 36)


def test_which_file_is_taken(tmp_path):
    experiment, actions = shutil.copytree(GRU, tmp_path / "walker"), {"continuous": 3}
    best, latest = sorted(experiment.glob("*/*.pth"))
    shutil.copy(best, best.with_name("checkpoint_000000002_64.pth"))
    best.with_name("checkpoint_temp").write_text("half written")
    for path in (experiment, experiment / "config.json", latest.parent, latest):
        assert latest.name in read(path, actions=actions).description
        assert (survey(path).run, survey(path).step, survey(path).policies) == ("walker", 12352, ())
    assert best.name in read(experiment, {"checkpoint_kind": "best"}, actions=actions).description
    assert best.name in read(best, actions=actions).description


def test_several_policies(tmp_path):
    experiment, actions = shutil.copytree(GRU, tmp_path / "league"), {"continuous": 3}
    (experiment / "checkpoint_p1").mkdir()
    shutil.copy(min(experiment.glob("*/best*")), experiment / "checkpoint_p1")
    assert survey(experiment).policies == ("p0", "p1")
    with pytest.raises(MissingKeyError, match="p0, p1"):
        read(experiment, actions=actions)
    for name in ("1", "p1", "checkpoint_p1"):
        assert "best_" in read(experiment, {"policy": name}, actions=actions).description
    with pytest.raises(InputError, match="no policy p2"):
        read(experiment, {"policy": "2"}, actions=actions)


def test_a_moved_file_needs_its_own_config(tmp_path):
    moved, actions = tmp_path / "final", {"continuous": 3}
    shutil.copy(max(GRU.glob("*/*.pth")), moved)
    assert recognize(moved) and survey(moved).step == 12352
    assert not recognize(CASES / "sb3_dqn" / "model.zip") and not recognize(tmp_path)
    with pytest.raises(MissingKeyError, match="config: "):
        read(moved, actions=actions)
    with pytest.raises(InputError, match="use_rnn"):
        read(moved, {"config": TUPLE / "config.json"}, actions=actions)
    shutil.copy(GRU / "config.json", tmp_path / "cfg.json")
    assert len(read(moved, actions=actions).initial_state) == 16


@pytest.mark.parametrize("name", ["encoder.encoders.obs.norm.weight", "encoder.basic_encoder.weight", "core.gate"])
def test_a_custom_model_is_refused_by_its_weights(name, tmp_path):
    experiment = shutil.copytree(TUPLE, tmp_path / "run")
    edit(experiment, lambda content: content["model"].update({name: torch.ones(3)}))
    with pytest.raises(UnsupportedError, match=name):
        read(experiment)


def test_a_file_from_a_gpu_in_half_precision_with_code_in_it(tmp_path, monkeypatch):
    def change(content):
        content.update(
            best_performance=Trap(tmp_path / "ran"), model={name: x.half() for name, x in content["model"].items()}
        )

    experiment = unpacked("mixed_tuple", tmp_path)
    edit(experiment, lambda content: [x.copy_(x.half()) for x in content["model"].values()])
    full = bridge.convert(experiment, tmp_path / "full.onnx", actions=MIXED)
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:1")
        edit(experiment, change)
    half = bridge.convert(experiment, tmp_path / "half.onnx", actions=MIXED)
    ours, theirs = (bridge.Runner(one.output, deterministic=True).act(episode(experiment)[1]) for one in (half, full))
    np.testing.assert_allclose(ours.continuous, theirs.continuous, atol=1e-6)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("part", ["running_var", "mlp_head.0.bias", "distribution_linear.weight"])
def test_nan_is_named(part, tmp_path):
    experiment = unpacked("mixed_tuple", tmp_path)
    edit(experiment, lambda content: [x.fill_(np.nan) for name, x in content["model"].items() if part in name])
    with pytest.raises(InputError, match=f"NaN or infinity in .*{part}"):
        read(experiment, actions=MIXED)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["mixed_tuple", "separate_fixed_std", "dict_lstm"])
def test_damage_ends_in_a_policy_or_our_own_error(name, tmp_path):
    experiment, pick, outcomes = unpacked(name, tmp_path), random.Random(name), set()
    file, config = next(experiment.glob("*/*.pth")), experiment / "config.json"
    original, settings = file.read_bytes(), json.loads(config.read_text())
    keys = ("nonlinearity", "obs_scale", "obs_subtract_mean", "encoder_conv_architecture", "continuous_tanh_scale")
    for index in rounds(80):
        data = bytearray(original)
        if index % 2:
            data[pick.randrange(len(data))] = pick.randrange(256)
        file.write_bytes(data)
        change = {pick.choice(keys): pick.choice([None, 0, -1, "x", [], {}, np.nan, 1e999])}
        config.write_text(json.dumps(settings if index % 2 else settings | change))
        try:
            outcomes.add(bool(survey(experiment) and read(experiment, **PROFILES[name])))
        except InputError:
            outcomes.add(False)
    assert outcomes == {True, False}


def test_a_link_finds_the_config_of_its_target(tmp_path):
    latest = max(GRU.glob("*/*.pth"))
    for name, target in (("file.pth", latest), ("folder", latest.parent)):
        (tmp_path / name).symlink_to(target)
        assert "12,352 steps" in read(tmp_path / name, actions={"continuous": 3}).description


def test_the_best_checkpoint_is_named_by_its_own_step(tmp_path):
    experiment = shutil.copytree(GRU, tmp_path / "walker")
    best = next(experiment.glob("*/best*"))
    best.rename(best.with_name("best_000000002_64_reward_1.0.pth"))
    keys = {"source": {"checkpoint_kind": "best"}, "actions": {"continuous": 3}}
    assert bridge.convert(experiment, tmp_path / "{step}.onnx", **keys).output == str(tmp_path / "64.onnx")
