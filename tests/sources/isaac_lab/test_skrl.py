"""skrl's declared models and mixins, against its formulas."""

import numpy as np
import pytest
import torch
from torch import nn

import bridge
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

LOG_STD = torch.tensor([-1.0, 3.0])
SCALER = {"running_mean": torch.tensor([1.0, 2, 3, 4]), "running_variance": torch.tensor([4.0, 1, 1e-16, 9])}
OTHER_SCALER = {"running_mean": torch.zeros(4), "running_variance": torch.ones(4) * 50}


def mlp(outputs=2, inputs=4):
    return nn.Sequential(nn.Linear(inputs, 6), nn.ELU(), nn.Linear(6, outputs))


def settings(role="policy", given="OBSERVATIONS", agent=None, **model):
    network = [{"name": "net", "input": given, "layers": [6], "activations": "elu"}]
    model = {"class": "GaussianMixin", "network": network, "output": "ACTIONS"} | model
    return {"models": {"separate": True, role: model}, "agent": agent or {}, "trainer": {}}


def gaussian(network):
    return state_dict({"net_container": network, "log_std_parameter": LOG_STD})


def run(folder, content, config):
    return write_run(folder, "checkpoints/agent_8.pt", content, config)


def scaled(x, scaler=SCALER, epsilon=1e-8, clip=5):
    return ((x - scaler["running_mean"]) / (scaler["running_variance"].sqrt() + epsilon)).clamp(-clip, clip)


@pytest.mark.parametrize("clips_mean", [False, True])
@pytest.mark.parametrize("clips_samples", [False, True])
def test_noise_is_added_after_the_output_expression_and_each_clip_has_its_place(clips_mean, clips_samples, tmp_path):
    network, x = mlp(), torch.randn(AGENTS, 4) * 4
    config = settings(output="2 * tanh(ACTIONS)", clip_actions=clips_samples, clip_mean_actions=clips_mean)
    bounds = {"low": -0.5, "high": 1} if clips_mean or clips_samples else {}
    mean = 2 * network(x).tanh()
    mean = mean.clamp(-0.5, 1) if clips_mean else mean

    def action_of(noise):
        action = sample(mean, LOG_STD.clamp(-20, 2).exp(), noise)
        return action.clamp(-0.5, 1) if clips_samples and noise is not None else action

    assert_gaussian(
        converted(run(tmp_path, {"policy": gaussian(network)}, config), tmp_path, actions=bounds), [x], action_of, 2
    )


@pytest.mark.parametrize(
    ("model", "std"),
    [
        ({"clip_log_std": False}, LOG_STD.exp()),
        ({"min_log_std": -0.5, "max_log_std": 0}, LOG_STD.clamp(-0.5, 0).exp()),
        ({"class": "MultivariateGaussianMixin"}, LOG_STD.clamp(max=2).exp()),
        ({"class": "MultivariateGaussianMixin", "given": "STATES"}, LOG_STD.clamp(max=2).exp() ** 2),
    ],
)
def test_the_std(model, std, tmp_path):
    network, x = mlp(), torch.randn(AGENTS, 4)
    file = converted(run(tmp_path, {"policy": gaussian(network)}, settings(**model)), tmp_path)
    assert_gaussian(file, [x], lambda noise: sample(network(x), std, noise), 2)


@pytest.mark.parametrize(
    ("output", "activation"),
    [
        ("leaky_relu(ACTIONS, 0.3)", nn.LeakyReLU(0.3)),
        ("leaky_relu(ACTIONS, negative_slope=0.3)", nn.LeakyReLU(0.3)),
        ("elu(ACTIONS, 0.5)", nn.ELU(0.5)),
        ("softplus(ACTIONS, 2)", nn.Softplus(2)),
        ("softmax(ACTIONS)", nn.Softmax(1)),
        ("softsign(ACTIONS) + selu(ACTIONS)", lambda x: nn.Softsign()(x) + nn.SELU()(x)),
    ],
)
def test_an_activation_in_the_output_takes_its_arguments(output, activation, tmp_path):
    network, x = mlp(), torch.randn(AGENTS, 4) * 4
    file = converted(run(tmp_path, {"policy": gaussian(network)}, settings(output=output)), tmp_path)
    mean = activation(network(x))
    assert_gaussian(file, [x], lambda noise: sample(mean, LOG_STD.clamp(max=2).exp(), noise), 2)


@pytest.mark.parametrize("model", [{}, {"unnormalized_log_prob": False, "output": "sigmoid(ACTIONS)"}])
def test_branches_are_drawn_from_logits_or_probabilities(model, tmp_path):
    network, x = mlp(5), torch.randn(1, 4) * 9
    path = run(
        tmp_path,
        {"policy": state_dict({"net_container": network})},
        settings(**{"class": "MultiCategoricalMixin"}, **model),
    )
    with pytest.raises(MissingKeyError, match="branches"):
        converted(path, tmp_path)
    weights = (network(x).sigmoid() if model else network(x).exp()).split([3, 2], 1)
    assert_categorical(converted(path, tmp_path, actions={"branches": [3, 2]}), x, [one / one.sum() for one in weights])


def test_a_q_network_takes_its_best_action(tmp_path):
    network, x = mlp(5), torch.randn(AGENTS, 4) * 4
    path = run(
        tmp_path,
        {"q_network": state_dict({"net_container": network})},
        settings("q_network", **{"class": "DeterministicMixin"}),
    )
    assert converted(path, tmp_path)(x.numpy())["discrete_actions"][:, 0].tolist() == network(x).argmax(1).tolist()


NEW, OLD, KIND = "observation_preprocessor", "state_preprocessor", "RunningStandardScaler"


@pytest.mark.parametrize(
    ("saved", "agent", "seen"),
    [
        ({OLD: SCALER}, {OLD: KIND}, scaled),
        ({NEW: SCALER, OLD: OTHER_SCALER}, {NEW: KIND, OLD: KIND}, scaled),
        ({OLD: OTHER_SCALER}, {NEW: None, OLD: KIND}, torch.clone),
        (
            {NEW: SCALER},
            {OLD: KIND, f"{OLD}_kwargs": {"epsilon": "1e-1", "clip_threshold": 2}},
            lambda x: scaled(x, SCALER, 0.1, 2),
        ),
    ],
)
@pytest.mark.parametrize("separately", [False, True])
def test_the_observations_scaler_is_told_from_the_privileged_states(saved, agent, seen, separately, tmp_path):
    network, x = mlp(), torch.randn(AGENTS, 4) * 9
    path = run(tmp_path, {"policy": gaussian(network)} | saved, settings(agent=agent))
    if separately:
        for name, weights in torch.load(path).items():
            torch.save(weights, path.with_name(f"{name}_8.pt"))
        path.unlink()
    assert_gaussian(
        converted(tmp_path, tmp_path), [x], lambda noise: sample(network(seen(x)), LOG_STD.clamp(max=2).exp(), noise), 2
    )


def test_a_dict_is_scaled_in_sorted_order_and_its_sizes_are_asked_for_with_the_bounds(tmp_path):
    network = mlp(inputs=3)
    config = settings(
        given='concatenate([OBSERVATIONS["z"], OBSERVATIONS["a"][:, 1:]])', agent={NEW: KIND}, clip_mean_actions=True
    )
    path = run(tmp_path, {"policy": gaussian(network), NEW: SCALER}, config)
    with pytest.raises(MissingKeyError) as asked:
        converted(path, tmp_path)
    assert set(asked.value.keys) == {"observations", "actions.low", "actions.high"}
    sensors = [{"shape": [2], "key": "z"}, {"shape": [2], "key": "a"}]
    file = converted(path, tmp_path, observations=sensors, actions={"low": -9, "high": 9})
    x = torch.randn(AGENTS, 4)
    mean = network(scaled(x)[:, [2, 3, 1]])
    assert_gaussian(file, [x[:, 2:], x[:, :2]], lambda noise: sample(mean, LOG_STD.clamp(max=2).exp(), noise), 2)


def test_a_permuted_image_and_an_activation_that_skrl_skips(tmp_path):
    features = nn.Sequential(nn.Conv2d(3, 2, 3, 2), nn.Flatten(), nn.Linear(12, 2))
    layers = [{"conv2d": {"out_channels": 2, "kernel_size": 3, "stride": 2}}, "flatten"]
    network = [{"name": "net", "input": "permute(OBSERVATIONS, (0, 3, 1, 2))", "layers": layers, "activations": "gelu"}]
    path = run(tmp_path, {"policy": gaussian(features)}, settings(network=network))
    x = torch.rand(AGENTS, 3, 5, 7)
    file = converted(path, tmp_path, observations=[{"shape": [3, 5, 7]}])
    assert_gaussian(file, [x], lambda noise: sample(features(x), LOG_STD.clamp(max=2).exp(), noise), 2)


def test_settings_from_before_containers(tmp_path):
    network, x = mlp(), torch.randn(AGENTS, 4)
    model = {"input_shape": "Shape.STATES", "hiddens": [6], "hidden_activation": ["elu"], "network": None}
    model |= {"output_shape": "Shape.ACTIONS", "output_activation": "tanh", "output_scale": 2.0}
    file = converted(run(tmp_path, {"policy": gaussian(network)}, settings(**model)), tmp_path)
    assert_gaussian(file, [x], lambda noise: sample(2 * network(x).tanh(), LOG_STD.clamp(max=2).exp(), noise), 2)


def test_each_agent_of_a_multi_agent_run_is_a_policy(tmp_path):
    networks, x = {"cart": mlp(), "pole": mlp()}, torch.randn(AGENTS, 4)
    path = run(tmp_path, {name: {"policy": gaussian(one)} for name, one in networks.items()}, settings())
    with pytest.raises(MissingKeyError, match="cart, pole"):
        converted(path, tmp_path)
    bridge.convert_many([tmp_path], tmp_path / "out/{policy}-{step}.onnx", policy="all", jobs=1)
    for name, network in networks.items():
        actions = bridge.Runner(tmp_path / f"out/{name}-8.onnx", deterministic=True).act([x.numpy()]).continuous
        np.testing.assert_allclose(actions, network(x).detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"output": "open('ran', 'w') and ACTIONS"}, "which uses .*factory"),
        ({"output": "ACTIONS.__class__"}, "which uses"),
        ({"output": "ACTIONS * 9 ** 9 ** 9"}, "which uses"),
        ({"given": "concatenate([OBSERVATIONS] * 999999999)"}, "no number"),
        ({"given": "OBSERVATIONS[:1]"}, "axis of the agents"),
        ({"given": "concatenate([OBSERVATIONS, ACTIONS])"}, "uses ACTIONS"),
        ({"agent": {OLD: KIND}}, "no such statistics"),
        ({"network": [{"name": "net", "input": "STATES", "layers": [7]}]}, "weight of 7 outputs"),
        ({"network": [{"name": "net", "input": "STATES", "layers": [6], "activations": ["elu"] * 2}]}, "one for each"),
    ],
)
def test_what_is_not_known_is_refused_and_never_run(model, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        converted(
            run(tmp_path, {"policy": gaussian(mlp())}, settings(**model)), tmp_path, observations=[{"shape": [4]}]
        )
    assert not (tmp_path / "ran").exists()


def test_a_model_written_in_python_is_sent_to_the_factory_route(tmp_path):
    path = run(tmp_path, {"policy": state_dict({"net": mlp(), "log_std_parameter": LOG_STD})}, settings())
    with pytest.raises(MissingKeyError, match="written in Python") as asked:
        converted(path, tmp_path)
    assert "source.factory" in asked.value.keys
