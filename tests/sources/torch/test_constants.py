"""Std limits and epsilons, each driven to where it shows, against the framework's own sampling."""

import gymnasium
import numpy as np
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torch import nn
from torch.distributions import Categorical, Normal
from torchrl import envs, modules

# The networks give a mean of zero, and the observation as their raw spread.
RAW = torch.tensor([-60.0, -25, -12, -6, -1, 0, 3, 8, 25])[:, None]


def spread_from_observation():
    layer = nn.Linear(1, 2, bias=False)
    layer.weight.data = torch.tensor([[0.0], [1.0]])
    return layer


def sample_with_its_noise(distribution):
    torch.manual_seed(1)
    sample = distribution.rsample().detach()
    torch.manual_seed(1)
    return sample, torch.randn(sample.shape)


class Gaussian(nn.Module):
    def __init__(self, returns):
        super().__init__()
        self.layer, self.returns = spread_from_observation(), returns

    def forward(self, x):
        return self.returns(*self.layer(x).chunk(2, 1))


@pytest.mark.parametrize(
    ("returns", "keys", "limits"),
    [
        (lambda mean, log_std: Normal(mean, log_std.exp()), {}, (-99, 99)),
        (lambda mean, log_std: (mean, log_std.exp()), {"outputs": ["mean", "std"]}, (-99, 99)),
        (lambda *both: both, {"outputs": ["mean", "log_std"]}, (-99, 99)),
        (lambda *both: both, {"outputs": ["mean", "log_std"], "log_std_range": [-20, 2]}, (-20, 2)),
    ],
)
def test_a_plain_module_samples_with_its_own_std(convert, returns, keys, limits):
    theirs, noise = sample_with_its_noise(Normal(torch.zeros_like(RAW), RAW.clamp(*limits).exp()))
    ours = convert(Gaussian(returns), **keys)(RAW, epsilon=noise)["continuous_actions"]
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


@pytest.mark.parametrize("kind", [modules.IndependentNormal, modules.TanhNormal])
@pytest.mark.parametrize("options", [{}, {"scale_mapping": "exp", "scale_lb": 1e-7}])
def test_torchrl_samples_with_its_own_floor_on_the_std(convert, kind, options):
    network = nn.Sequential(spread_from_observation(), NormalParamExtractor(**options))
    body = TensorDictModule(network, ["observation"], ["loc", "scale"])
    actor = modules.ProbabilisticActor(body, ["loc", "scale"], distribution_class=kind)
    theirs, noise = sample_with_its_noise(actor.get_dist(TensorDict({"observation": RAW}, [len(RAW)])))
    ours = convert(actor)(RAW, epsilon=noise)["continuous_actions"]
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_a_tiny_probability_still_beats_a_tinier_one(convert):
    net = Gaussian(lambda zero, x: Categorical(probs=torch.cat([zero, x - 50, -x - 50], 1).softmax(1)))
    x, masks = torch.tensor([[-3.0], [3.0]]), torch.tensor([[0, 1, 1]] * 2)
    chosen = convert(net)(x, action_masks=masks)["deterministic_discrete_actions"][:, 0]
    assert chosen.tolist() == (net(x).probs[:, 1:].argmax(1) + 1).tolist() == [2, 1]


@pytest.mark.parametrize(("kind", "norm"), [("layer_norm", nn.LayerNorm), ("batch_norm", nn.BatchNorm1d)])
def test_a_listed_norm_has_torchs_epsilon(convert, tmp_path, kind, norm):
    net, x = nn.Sequential(nn.Linear(4, 3, bias=False), norm(3)), torch.randn(30, 4) * 3e-3
    for _ in range(150):
        net(x)
    torch.save(net.state_dict(), tmp_path / "net.pt")
    file = convert(tmp_path / "net.pt", layers=[{"linear": 0}, {kind: 1}], outputs="actions")
    np.testing.assert_allclose(file(x)["continuous_actions"], net.eval()(x).detach(), atol=1e-4)


def test_a_normalizer_has_gymnasiums_epsilon(convert):
    env, net = gymnasium.wrappers.NormalizeObservation(gymnasium.make("CartPole-v1")), nn.Linear(4, 2)
    env.update_running_mean = False
    env.obs_rms.var[:] = [0, 1e-9, 1e-8, 1e-7]
    x = torch.randn(9, 4) * 1e-4
    file = convert(net, outputs="actions", normalizer={"mean": env.obs_rms.mean, "var": env.obs_rms.var})
    theirs = net(torch.tensor(env.observation(x.numpy()))).detach()
    np.testing.assert_allclose(file(x)["continuous_actions"], theirs, atol=1e-4)


@pytest.mark.parametrize("standard_normal", [True, False])
def test_a_saved_observation_norm_has_torchrls_floor_on_the_scale(convert, tmp_path, standard_normal):
    # TorchRL floors a scale that is given as numbers, before saving it, and leaves a tensor as it is.
    scale = [0, 1e-7, 1e-6, 1e-5] if standard_normal else torch.tensor([0, 1e-7, 1e-6, 1e-5])
    norm = envs.ObservationNorm(torch.zeros(4), scale, ["observation"], standard_normal=standard_normal)
    net, x = nn.Sequential(nn.Linear(4, 2)), torch.randn(9, 4) * (1e-6 if standard_normal else 1e6)
    torch.save({"net": net.state_dict(), "norm": norm.state_dict()}, tmp_path / "net.pt")
    file = convert(tmp_path / "net.pt", layers=[{"linear": 0}], outputs="actions", observation_norm="norm")
    theirs = net(norm(TensorDict({"observation": x}, [9]))["observation"]).detach()
    np.testing.assert_allclose(file(x)["continuous_actions"], theirs, atol=1e-4)
