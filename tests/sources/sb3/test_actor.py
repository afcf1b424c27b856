"""The written file against SB3's own `predict` and distributions."""

import functools
import random
from collections import OrderedDict

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from torch import nn

import bridge
from bridge.errors import MissingKeyError
from tests.sources.sb3.training import (
    BOUNDED,
    CLIPPED,
    PICTURE,
    VECTOR,
    assert_same,
    codes,
    converted,
    environment,
    make,
)

ON_POLICY = (CLIPPED, Box(-1, 1, (2, 2)), Discrete(5), MultiDiscrete([3, 2, 4]), MultiBinary(3))
ACTIONS = {
    **dict.fromkeys(("PPO", "A2C", "TRPO", "RecurrentPPO"), ON_POLICY),
    **dict.fromkeys(("SAC", "TQC", "CrossQ", "TD3", "DDPG"), (BOUNDED,)),
    **dict.fromkeys(("DQN", "QRDQN"), (Discrete(5),)),
    "MaskablePPO": ON_POLICY[2:],
    "ARS": (BOUNDED, CLIPPED, Discrete(4)),
}
UNSORTED = Dict(OrderedDict(z=VECTOR, mode=Discrete(3), a=VECTOR, flags=MultiBinary(2), dice=MultiDiscrete([2, 3])))
ACTIVATIONS = (nn.Tanh, nn.ELU, nn.SiLU, nn.GELU, nn.PReLU, functools.partial(nn.LeakyReLU, negative_slope=0.3))


def random_model(algorithm, seed):
    pick = random.Random(f"{algorithm} {seed}").choice
    actions = pick(ACTIONS[algorithm])
    observations = pick([VECTOR, Discrete(6), *[UNSORTED] * (algorithm not in ("ARS", "CrossQ"))])
    if algorithm == "RecurrentPPO" and observations is not VECTOR:  # Its LSTM refuses the numpy width of a one-hot.
        observations = Dict(OrderedDict(z=VECTOR, flags=MultiBinary(2), a=VECTOR))
    options = {"net_arch": pick([[], [9], [12, 7]])} | pick([{}, {"activation_fn": pick(ACTIVATIONS)}])
    if algorithm in ("SAC", "TQC", "CrossQ") and pick([False, True]):
        options |= {"use_sde": True, "clip_mean": pick([0.0, 0.4, 2.0])}
    if algorithm in ("PPO", "A2C", "RecurrentPPO") and isinstance(actions, Box) and pick([False, True]):
        options |= {"use_sde": True, "squash_output": pick([False, True])}
    options |= {
        "RecurrentPPO": {"lstm_hidden_size": 5, "n_lstm_layers": pick([1, 2]), "enable_critic_lstm": pick([0, 1])},
        "CrossQ": {"batch_norm_eps": pick([1e-3, 0.3]), "batch_norm": pick([True, True, False])},
        "QRDQN": {"n_quantiles": pick([5, 7])},
        "ARS": {"with_bias": pick([False, True]), "squash_output": pick([False, True])},
    }.get(algorithm, {})
    return make(algorithm, environment(observations, actions), seed=seed, **options)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("algorithm", ACTIONS)
def test_a_random_model_acts_as_predict_does(algorithm, seed, tmp_path):
    model = random_model(algorithm, seed)
    result = converted(model, tmp_path)
    assert_same(model, result)
    assert algorithm in result.description.replace("-D", "D")
    assert ("greedy-only" in codes(result)) == model.use_sde
    if seed < 2:
        assert_same(model, bridge.convert(model, tmp_path / "live.onnx"))
    elif seed == 2 and algorithm != "ARS":  # Its policy.save leaves out whether actions are squashed.
        model.policy.save(tmp_path / "policy.pth")
        assert_same(model, bridge.convert(tmp_path / "policy.pth", tmp_path / "policy.onnx"))


SMALL = {"features_extractor_kwargs": {"features_dim": 8}}
CAMERA = Dict(OrderedDict(speed=VECTOR, camera=PICTURE))


@pytest.mark.parametrize(
    ("algorithm", "policy", "observations", "actions", "options"),
    [
        ("PPO", "CnnPolicy", PICTURE, CLIPPED, SMALL | {"share_features_extractor": False}),
        ("SAC", "CnnPolicy", Box(0, 255, (1, 36, 44), np.uint8), BOUNDED, SMALL),
        ("TD3", "CnnPolicy", Box(0, 1, (2, 36, 36)), BOUNDED, SMALL | {"normalize_images": False}),
        ("DQN", "CnnPolicy", PICTURE, Discrete(9), SMALL | {"normalize_images": False}),
        ("A2C", "MlpPolicy", Box(0, 255, (5, 4, 3), np.uint8), CLIPPED, {}),
        ("A2C", "MlpPolicy", Box(0, 1, (5, 4, 3)), CLIPPED, {}),
        ("RecurrentPPO", None, CAMERA, CLIPPED, {"features_extractor_kwargs": {"cnn_output_dim": 6}}),
        ("PPO", None, VECTOR, MultiBinary(4), {}),
        ("MaskablePPO", None, VECTOR, MultiBinary(4), {}),
        ("PPO", None, VECTOR, BOUNDED, {"use_sde": True, "squash_output": True}),
        ("SAC", None, VECTOR, BOUNDED, {"use_sde": True, "clip_mean": 0.3}),
        ("ARS", "LinearPolicy", VECTOR, CLIPPED, {}),
        ("ARS", "MlpPolicy", VECTOR, BOUNDED, {}),
    ],
)
def test_images_and_special_cases(algorithm, policy, observations, actions, options, tmp_path):
    model = make(algorithm, environment(observations, actions), policy, **options)
    assert_same(model, converted(model, tmp_path))
    assert_same(model, bridge.convert(model.policy, tmp_path / "live.onnx"))


def predicted(model, observations):
    return model.predict(observations)[0].reshape(len(observations), -1)


@pytest.mark.parametrize(
    ("algorithm", "actions"),
    [
        *(("PPO", CLIPPED), ("PPO", MultiBinary(3)), ("A2C", MultiDiscrete([3, 4])), ("TRPO", Discrete(4))),
        *(("MaskablePPO", MultiDiscrete([3, 4])), ("RecurrentPPO", CLIPPED)),
        *(("SAC", BOUNDED), ("TQC", BOUNDED), ("CrossQ", BOUNDED)),
    ],
)
def test_samples_follow_the_models_own_distribution(algorithm, actions, tmp_path):
    model = make(algorithm, environment(VECTOR, actions), **({"lstm_hidden_size": 5} if "Rec" in algorithm else {}))
    observations = np.tile(np.float32([0.5, -1, 0.2, 1]), (20_000, 1))
    runner = bridge.Runner(converted(model, tmp_path).output, seed=0)
    ours, theirs = np.concatenate(list(runner.act([observations])), 1), predicted(model, observations)
    for one, other in zip(ours.T, theirs.T, strict=True):
        points = np.quantile(other, np.linspace(0.02, 0.98, 25)) + 1e-4
        assert other.std() > 0.01
        assert np.abs((one[:, None] < points).mean(0) - (other[:, None] < points).mean(0)).max() < 0.025


@pytest.mark.parametrize(
    ("algorithm", "actions", "options"),
    [
        *(("TD3", BOUNDED, {}), ("DDPG", BOUNDED, {}), ("DQN", Discrete(5), {}), ("QRDQN", Discrete(5), {})),
        *(("SAC", BOUNDED, {"use_sde": True}), ("PPO", CLIPPED, {"use_sde": True})),
    ],
)
def test_without_a_stateless_distribution_both_outputs_are_greedy(algorithm, actions, options, tmp_path):
    model = make(algorithm, environment(VECTOR, actions), **options)
    observations = torch.randn(50, 4).numpy()
    ours = np.concatenate(list(bridge.Runner(converted(model, tmp_path).output).act([observations])), 1)
    np.testing.assert_allclose(ours, model.predict(observations, deterministic=True)[0].reshape(50, -1), atol=1e-4)


def test_masks_act_as_in_maskable_ppo(tmp_path):
    model = make("MaskablePPO", environment(VECTOR, MultiDiscrete([3, 4])))
    observations, masks = torch.randn(64, 4).numpy(), torch.rand(64, 7).numpy() < 0.5
    masks[:, [1, 5]] = True
    ours = bridge.Runner(converted(model, tmp_path).output, deterministic=True).act([observations], masks * 1.0)
    assert (ours.discrete == model.predict(observations, deterministic=True, action_masks=masks)[0]).all()


def test_an_activation_saved_as_code_is_asked_for(tmp_path):
    model = make("PPO", environment(), activation_fn=lambda: nn.LeakyReLU(0.4))
    with pytest.raises(MissingKeyError, match="activation_fn"):
        converted(model, tmp_path)
    assert_same(model, converted(model, tmp_path, source={"activation_fn": "LeakyReLU(0.4)"}))
    (tmp_path / "own.py").write_text("import torch\ndef leaky(): return torch.nn.LeakyReLU(0.4)\n")
    assert_same(model, converted(model, tmp_path, source={"activation_fn": f"{tmp_path}/own.py:leaky"}))
    assert_same(model, bridge.convert(model, tmp_path / "live.onnx"))


def constant_gaussian(model, mean, log_std):
    """Make a soft actor give the same Gaussian for every observation."""
    with torch.no_grad():
        for layer, value in ((model.actor.mu, mean), (model.actor.log_std, log_std)):
            layer.weight.zero_()
            layer.bias.copy_(torch.tensor(value))


@pytest.mark.parametrize("algorithm", ["SAC", "TQC", "CrossQ"])
def test_a_log_std_is_held_within_sb3s_limits(algorithm, tmp_path):
    # Around a mean of zero in -1..1, even the spread at the lower limit shows in float32.
    model = make(algorithm, environment(VECTOR, Box(-1, 1, (4,))))
    constant_gaussian(model, [0.0] * 4, [-40.0, -19.0, 1.0, 9.0])
    observations = np.zeros((20_000, 4), np.float32)
    theirs = model.actor(torch.from_numpy(observations)).detach().numpy()
    for path in (converted(model, tmp_path).output, bridge.convert(model, tmp_path / "live.onnx").output):
        ours = bridge.Runner(path, seed=0).act([observations]).continuous
        spreads = [np.arctanh(np.quantile(np.abs(actions), 0.3, axis=0)) for actions in (ours, theirs)]
        np.testing.assert_allclose(*spreads, rtol=0.1)


@pytest.mark.parametrize("algorithm", ["PPO", "A2C"])
def test_an_on_policy_log_std_has_no_limits(algorithm, tmp_path):
    model = make(algorithm, environment(VECTOR, Box(-1e6, 1e6, (2,))))
    with torch.no_grad():
        model.policy.action_net.weight.zero_()
        model.policy.action_net.bias.zero_()
        model.policy.log_std.copy_(torch.tensor([-24.0, 6.0]))
    observations = np.zeros((20_000, 4), np.float32)
    ours = bridge.Runner(converted(model, tmp_path).output, seed=0).act([observations]).continuous
    np.testing.assert_allclose(ours.std(0), predicted(model, observations).std(0), rtol=0.05)


@pytest.mark.parametrize("algorithm", ["SAC", "TQC", "CrossQ"])
def test_a_gsde_mean_is_clipped_where_sb3_clips_it_by_default(algorithm, tmp_path):
    model = make(algorithm, environment(VECTOR, BOUNDED), use_sde=True)
    with torch.no_grad():
        model.actor.mu[0].bias.copy_(torch.tensor([50.0, -50.0, 0.0]))
    assert_same(model, converted(model, tmp_path))


def test_crossq_renormalizes_with_its_default_epsilon(tmp_path):
    model = make("CrossQ", environment(VECTOR, BOUNDED))
    for name, values in model.actor.state_dict().items():
        if name.endswith("ra_var"):
            values.fill_(1e-4)  # Below the epsilon, which then sets the scale.
        elif name.endswith("scale"):
            values.fill_(0.01)
    assert_same(model, converted(model, tmp_path))
