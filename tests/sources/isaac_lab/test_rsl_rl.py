"""rsl_rl's layouts and distributions, against its formulas."""

import numpy as np
import pytest
import torch
from torch import nn

import bridge
from bridge.errors import InputError, MissingKeyError
from tests.sources.isaac_lab.runs import AGENTS, assert_gaussian, converted, sample, state_dict, write_run


def mlp(outputs, activation=nn.ELU, inputs=4):
    return nn.Sequential(nn.Linear(inputs, 6), activation(), nn.Linear(6, outputs))


def run(folder, key, parts, settings):
    return write_run(folder, "model_5.pt", {key: state_dict(parts), "iter": 5, "infos": None}, settings)


def release_5(folder, parts, kind, **distribution):
    actor = {"class_name": "MLPModel", "distribution_cfg": {"class_name": kind, **distribution}}
    return run(folder, "actor_state_dict", parts, {"actor": actor, "policy": {}})


@pytest.mark.parametrize("role", ["actor", "student"])
@pytest.mark.parametrize(("name", "to_std"), [("std", torch.clone), ("log_std", torch.exp)])
def test_samples_are_clipped_only_by_isaac_lab(role, name, to_std, tmp_path):
    parts = {role: mlp(2, nn.CELU), name: torch.tensor([0.3, 1.5]), "critic" if role == "actor" else "teacher": mlp(1)}
    path = run(tmp_path, "model_state_dict", parts, {"policy": {"activation": "crelu"}, "clip_actions": 1.2})
    mean = parts[role](x := torch.randn(AGENTS, 4) * 4)
    file = converted(path, tmp_path)
    assert_gaussian(file, [x], lambda noise: sample(mean, to_std(parts[name]), noise).clamp(-1.2, 1.2), 2)


@pytest.mark.parametrize(("std_type", "to_std"), [("scalar", torch.clone), ("log", torch.exp)])
def test_a_std_is_held_within_its_range(std_type, to_std, tmp_path):
    network, x = mlp(4), torch.randn(AGENTS, 4) * 9
    mean, raw = network(x).chunk(2, 1)
    path = release_5(
        tmp_path, {"mlp": network}, "HeteroscedasticGaussianDistribution", std_type=std_type, std_range=(0.5, 1.1)
    )
    assert_gaussian(converted(path, tmp_path), [x], lambda noise: sample(mean, to_std(raw).clamp(0.5, 1.1), noise), 2)


def test_a_fixed_std_has_default_limits(tmp_path):
    network = mlp(2)
    nn.init.zeros_(network[2].weight), nn.init.zeros_(network[2].bias)
    parts = {"mlp": network, "distribution.log_std_param": torch.tensor([-30.0, 30.0])}
    file = converted(release_5(tmp_path, parts, "GaussianDistribution"), tmp_path)
    drawn = file(np.zeros((1, 4), np.float32), epsilon=np.ones((1, 2), np.float32))["continuous_actions"]
    np.testing.assert_allclose(drawn[0], [1e-6, 1e6], rtol=1e-4)


def test_a_squashed_gaussian(tmp_path):
    scale, offset = torch.tensor([2.0, 0.5]), torch.tensor([0.0, 1.0])
    parts = {"mlp": mlp(4), "distribution.range_scale": scale, "distribution.range_offset": offset}
    mean, raw = parts["mlp"](x := torch.randn(AGENTS, 4) * 4).chunk(2, 1)
    std = (-5 + 3.5 * (1 + raw.tanh())).exp()
    file = converted(release_5(tmp_path, parts, "SquashedGaussianDistribution"), tmp_path)
    assert_gaussian(file, [x], lambda noise: offset + scale * sample(mean, std, noise).tanh(), 2)


def test_a_beta_gives_its_mean_and_says_so(tmp_path):
    network, x = mlp(4), torch.randn(AGENTS, 4) * 4
    path = release_5(tmp_path, {"mlp": network}, "BetaDistribution", action_range=(-1, 3))
    result = bridge.convert(path, tmp_path / "model.onnx")
    assert [finding.code for finding in result.findings] == ["greedy-only"]
    expected = torch.distributions.Beta(*(nn.functional.softplus(network(x)) + 1).chunk(2, 1)).mean * 4 - 1
    np.testing.assert_allclose(bridge.Runner(result.output).act([x.numpy()]).continuous, expected.detach(), atol=1e-5)


@pytest.mark.parametrize("padding", ["zeros", "reflect"])
def test_a_cnn_follows_the_vectors(padding, tmp_path):
    conv = nn.Conv2d(2, 3, 3, 2, (1, 2), 2, padding_mode=padding)
    cnn = nn.Sequential(conv, nn.BatchNorm2d(3), nn.Tanh(), nn.MaxPool2d(3, 2, 1)).eval()
    parts = {"cnns.camera": cnn, "mlp": mlp(2, inputs=15), "std": torch.ones(2)}
    cnn_cfg = {
        "output_channels": [3],
        "stride": 2,
        "dilation": 2,
        "padding": padding,
        "max_pool": True,
        "activation": "tanh",
    }
    settings = {"actor": {"class_name": "CNNModel", "cnn_cfg": cnn_cfg}, "obs_groups": {"actor": ["camera", "joints"]}}
    path = run(tmp_path, "actor_state_dict", parts, settings)
    with pytest.raises(MissingKeyError, match=r"key: joints.*key: camera"):
        converted(path, tmp_path)
    sensors = [{"shape": [2, 9, 8], "key": "camera"}, {"shape": [3], "key": "joints"}]
    camera, joints = torch.rand(AGENTS, 2, 9, 8), torch.randn(AGENTS, 3)
    mean = parts["mlp"](torch.cat([joints, cnn(camera).flatten(1)], 1))
    file = converted(path, tmp_path, observations=sensors)
    assert_gaussian(file, [camera, joints], lambda noise: sample(mean, 1, noise), 2)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"class_name": "ActorCriticRMA"}, "the model ActorCriticRMA.*factory"),
        ({"actor_hidden_dims": [7]}, r"hidden layers are \[6\]"),
        ({"actor_obs_normalization": True}, "no statistics"),
        ({"state_dependent_std": True}, "does not depend on the state"),
    ],
)
def test_other_networks_and_other_runs_settings_are_refused(policy, message, tmp_path):
    with pytest.raises(InputError, match=message):
        converted(
            run(tmp_path, "model_state_dict", {"actor": mlp(2), "std": torch.ones(2)}, {"policy": policy}), tmp_path
        )


def test_an_encoder_beside_the_actor_is_not_left_out(tmp_path):
    parts = {"actor": mlp(2), "std": torch.ones(2), "history_encoder": mlp(4)}
    with pytest.raises(InputError, match=r"history_encoder.*factory"):
        converted(run(tmp_path, "model_state_dict", parts, {"policy": {"activation": "elu"}}), tmp_path)
