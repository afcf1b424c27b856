"""rl_games' networks and distributions, against its formulas."""

import numpy as np
import pytest
import torch
from torch import nn

from bridge.errors import InputError, MissingKeyError
from tests.sources.isaac_lab.runs import (
    AGENTS,
    assert_categorical,
    assert_gaussian,
    converted,
    sample,
    state_dict,
    write_run,
)

LOW, HIGH = torch.tensor([-2.0, 0.0]), torch.tensor([2.0, 1.0])
BOUNDS = {"low": LOW.tolist(), "high": HIGH.tolist()}


def run(folder, parts, *, model="continuous_a2c_logstd", network=None, space=None, content=None, **sections):
    space = {"mu_activation": "None", "sigma_activation": "None"} | (space or {})
    stock = {"name": "actor_critic", "mlp": {"units": [6], "activation": "elu"}, "space": {"continuous": space}}
    params = {"model": {"name": model}, "network": stock | (network or {}), "config": {"clip_actions": False}}
    weights = state_dict({f"a2c_network.{name}": part for name, part in parts.items()})
    return write_run(folder, "nn/a.pth", {"model": weights} | (content or {}), {"params": params | sections})


def plain_parts():
    return {"actor_mlp": nn.Sequential(nn.Linear(4, 6), nn.ELU()), "mu": nn.Linear(6, 2), "sigma": torch.randn(2)}


@pytest.mark.parametrize("fixed_sigma", [True, False])
@pytest.mark.parametrize(("model", "to_std"), [("continuous_a2c_logstd", torch.exp), ("continuous_a2c", torch.clone)])
def test_samples_are_clipped_to_one_and_rescaled(model, to_std, fixed_sigma, tmp_path):
    parts = plain_parts() | ({} if fixed_sigma else {"sigma": nn.Linear(6, 2)})
    space = {"mu_activation": "tanh", "sigma_activation": "softplus"}
    file = converted(run(tmp_path, parts, model=model, space=space, config={}), tmp_path, actions=BOUNDS)
    hidden = parts["actor_mlp"](x := torch.randn(AGENTS, 4))
    std = to_std(nn.functional.softplus(parts["sigma"] if fixed_sigma else parts["sigma"](hidden)))

    def action_of(noise):
        return sample(parts["mu"](hidden).tanh(), std, noise).clamp(-1, 1) * (HIGH - LOW) / 2 + (HIGH + LOW) / 2

    assert_gaussian(file, [x], action_of, 2)


@pytest.mark.parametrize(("env", "limit"), [({}, np.inf), ({"clip_actions": 0.4}, 0.4)])
def test_without_its_own_clip_only_isaac_labs_applies(env, limit, tmp_path):
    parts, x = plain_parts(), torch.randn(AGENTS, 4) * 9
    mean, std = parts["mu"](parts["actor_mlp"](x)), parts["sigma"].exp()
    file = converted(run(tmp_path, parts, env=env), tmp_path)
    assert_gaussian(file, [x], lambda noise: sample(mean, std, noise).clamp(-limit, limit), 2)


@pytest.mark.parametrize("fused", [True, None])
def test_sac_follows_the_release_that_saved_it(fused, tmp_path):
    trunk = nn.Sequential(nn.Linear(4, 6), nn.ELU(), nn.Linear(6, 4))
    content = {"actor": state_dict({"trunk": trunk}), "actor_optimizer": {"param_groups": [{"fused": fused}]}}
    network = {"name": "soft_actor_critic", "mlp": {"units": [6], "activation": "elu"}, "log_std_bounds": [-1, 0.5]}
    path = write_run(
        tmp_path, "a.pth", content, {"params": {"model": {"name": "soft_actor_critic"}, "network": network}}
    )
    with pytest.raises(MissingKeyError, match="bounds"):
        converted(path, tmp_path, source={"framework": "rl_games"})
    mean, raw = trunk(x := torch.randn(AGENTS, 4) * 9).chunk(2, 1)

    def action_of(noise):
        if fused:
            std = (-1 + 0.75 * (raw.tanh() + 1)).exp()
            return sample(mean, std, noise).tanh() * (HIGH - LOW) / 2 + (HIGH + LOW) / 2
        return sample(mean, raw.clamp(-1, 0.5).exp(), noise).tanh().clamp(-2, 2)

    assert_gaussian(converted(path, tmp_path, source={"framework": "rl_games"}, actions=BOUNDS), [x], action_of, 2)


def test_branches_are_drawn_from_their_logits(tmp_path):
    parts = {"actor_mlp": plain_parts()["actor_mlp"], "logits": nn.ModuleList([nn.Linear(6, 3), nn.Linear(6, 2)])}
    hidden = parts["actor_mlp"](x := torch.randn(1, 4) * 4)
    file = converted(run(tmp_path, parts, model="multi_discrete_a2c"), tmp_path)
    assert_categorical(file, x, [branch(hidden).softmax(1) for branch in parts["logits"]])


def test_d2rl_with_a_separate_gru_that_is_given_and_followed_by_the_input(tmp_path):
    linears = nn.ModuleList([nn.Linear(4, 6), nn.Linear(10, 5)])
    norms, gru, after = nn.ModuleList([nn.LayerNorm(6), nn.LayerNorm(5)]), nn.GRU(9, 3), nn.LayerNorm(3)
    parts = {"actor_mlp.linears": linears, "actor_mlp.norm_layers": norms, "a_rnn.rnn": gru, "a_layer_norm": after}
    parts |= {"mu": nn.Linear(7, 2), "sigma": torch.zeros(2), "c_rnn.rnn": nn.GRU(9, 3)}
    rnn = {"name": "gru", "concat_input": True, "concat_output": True}
    network = {"separate": True, "mlp": {"units": [6, 5], "activation": "tanh"}, "rnn": rnn}
    x = torch.randn(AGENTS, 4)
    hidden = norms[1](linears[1](torch.cat([norms[0](linears[0](x).tanh()), x], 1))).tanh()
    mean = parts["mu"](torch.cat([after(gru(torch.cat([hidden, x], 1)[None])[0][0]), x], 1))
    file = converted(run(tmp_path, parts, network=network), tmp_path)
    assert_gaussian(file, [x], lambda noise: sample(mean, 1, noise), 2)


@pytest.mark.parametrize(("sensor", "scale"), [({}, 1), ({"range": [0, 255]}, 1), ({"range": [0, 255]}, 255)])
def test_an_image_is_normalized_pixel_by_pixel_with_statistics_beside_the_model(sensor, scale, tmp_path):
    cnn = nn.Sequential(nn.Conv2d(3, 2, 3, 2, 1), nn.ReLU(), nn.BatchNorm2d(2)).eval()
    cnn[2].running_var.fill_(1e-3)
    parts = plain_parts() | {"actor_cnn": cnn, "actor_mlp": nn.Sequential(nn.Linear(24, 6), nn.ELU())}
    statistics = {"running_mean": torch.rand(6, 8, 3) * scale, "running_var": torch.rand(6, 8, 3) * 0.01 * scale}
    statistics["running_var"][0] = 1e-5
    convs = [{"filters": 2, "strides": 2, "padding": 1}]
    network = {"cnn": {"type": "conv2d", "activation": "relu", "convs": convs}}
    path = run(tmp_path, parts, network=network, content={"running_mean_std": statistics})
    x = torch.rand(AGENTS, 6, 8, 3)
    x[:, 0] = statistics["running_mean"][0] / scale + 0.004 / scale
    seen = ((x * scale - statistics["running_mean"]) / (statistics["running_var"] + 1e-5).sqrt()).clamp(-5, 5)
    mean = parts["mu"](parts["actor_mlp"](cnn(seen.permute(0, 3, 1, 2)).flatten(1)))
    outputs = converted(path, tmp_path, observations=[{"shape": [3, 6, 8]} | sensor])(x.permute(0, 3, 1, 2).numpy())
    np.testing.assert_allclose(
        outputs["deterministic_continuous_actions"], mean.detach(), rtol=1e-3, atol=1e-3 * scale**0.5
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"network": {"name": "resnet_actor_critic"}}, "the network resnet_actor_critic.*factory"),
        ({"model": "continuous_a2c_tanh"}, "the model continuous_a2c_tanh.*factory"),
        ({"network": {"mlp": {"units": [7], "activation": "elu"}}}, r"has the units \[6\]"),
        ({"network": {"rnn": {"name": "lstm"}}}, "disagree on network.rnn"),
        ({"config": {"normalize_input": True}}, "disagree on config.normalize_input"),
        ({"config": {"clip_actions": "${...clip}"}}, "true or false as params.config.clip_actions"),
    ],
)
def test_other_networks_and_other_runs_settings_are_refused(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        converted(run(tmp_path, plain_parts(), **changes), tmp_path)
