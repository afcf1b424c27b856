"""How a module is called and what its results mean, on live modules."""

import sys
import threading

import numpy as np
import pytest
import torch
from torch import distributions, nn

from bridge.errors import InputError, MissingKeyError
from tests.sources.torch.networks import Masked, Recurrent, TwoSenses, X, mlp


class Ending(nn.Module):
    def __init__(self, end, outputs=4):
        super().__init__()
        self.net, self.end = mlp(4, outputs), end

    def forward(self, x):
        return self.end(self.net(x))


def test_recurrent_state_is_carried(convert):
    net = Recurrent()
    with pytest.raises(MissingKeyError, match=r"inputs: \[observation, state, zeros\]"):
        convert(net)
    keys = {"inputs": ["observation", "state", "zeros"], "state": [[2, "batch", 6]] * 2}
    file = convert(net, **keys, outputs=["distribution", "ignore", "state"])
    state, memory = (torch.zeros(2, 5, 6),) * 2, {}
    for x in X.reshape(8, 5, 4):
        (distribution, _, state), got = net(x, state, torch.zeros(5)), file(x, **memory)
        assert (got["deterministic_discrete_actions"][:, 0] == distribution.mode.numpy()).all()
        memory = {"recurrent_in": got["recurrent_out"]}
    kept = torch.cat([part.transpose(0, 1).flatten(1) for part in state], 1).detach()
    np.testing.assert_allclose(memory["recurrent_in"][:, 0], kept, atol=1e-5)
    with pytest.raises(InputError, match="returns the state"):
        convert(net, **keys, outputs=["distribution", "ignore", "ignore"])


def test_a_mask_may_only_forbid(convert):
    net, mask = Masked(), torch.rand(40, 4).argsort() > 1
    keys = {"inputs": ["observation", "mask"], "outputs": "probs"}
    got = convert(net, {"actions": {"branches": [4]}}, **keys)(X, action_masks=mask)
    assert (got["deterministic_discrete_actions"][:, 0] == net(X, mask).argmax(1).numpy()).all()
    with pytest.raises(InputError) as error:
        convert(Masked(peeks=True), {"actions": {"branches": [4]}}, **keys)
    assert error.value.code == "mask-as-input"


def test_observations_reach_the_arguments_of_their_names(convert):
    net, camera = TwoSenses(), torch.rand(40, 3, 5, 7)
    sensors = [
        {"shape": [4], "key": "speed"},
        {"shape": [3, 5, 7], "key": "camera", "layout": "hwc", "range": [0, 255]},
    ]
    got = convert(net, {"observations": sensors}, outputs="actions")(X, camera)["continuous_actions"]
    np.testing.assert_allclose(got, net(camera.permute(0, 2, 3, 1) * 255, X).detach(), atol=1e-4)


def test_a_dict_in_and_a_dict_out(convert):
    class Keyed(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = mlp()

        def forward(self, obs):
            return {"mu": self.net(torch.cat([obs["a"], obs["b"]["c"]], 1)), "value": None}

    net, sensors = Keyed(), [{"shape": [3], "key": "b.c"}, {"shape": [1], "key": "a"}]
    got = convert(net, {"observations": sensors}, outputs={"mu": "actions"})(X[:, 1:], X[:, :1])
    np.testing.assert_allclose(got["continuous_actions"], net.net(X).detach(), atol=1e-4)


def test_frames_are_stacked_in_memory(convert):
    net = mlp()
    file = convert(net, {"observations": [{"shape": [2]}]}, outputs="actions", frame_stack=2)
    got = file(X[:, 2:], recurrent_in=file(X[:, :2])["recurrent_out"])
    np.testing.assert_allclose(got["continuous_actions"], net(X).detach(), atol=1e-4)


def test_gaussian_parameters_are_squashed_and_rescaled(convert):
    net, noise = Ending(lambda y: y.chunk(2, 1)), torch.randn(40, 2)
    keys = {"outputs": ["mean", "log_std"], "log_std_range": [-0.2, 0.1], "squash": "tanh", "bounds": "rescale"}
    got = convert(net, {"actions": {"low": [0, -3], "high": [1, 1]}}, **keys)(X, epsilon=noise)
    mean, log_std = net(X)
    drawn = (mean + noise * log_std.clamp(-0.2, 0.1).exp()).tanh() * torch.tensor([0.5, 2]) + torch.tensor([0.5, -1])
    np.testing.assert_allclose(got["continuous_actions"], drawn.detach(), atol=1e-4)


def squashed(y):
    steps = [distributions.TanhTransform(), distributions.AffineTransform(1.0, torch.tensor([2.0, 0.5]))]
    return distributions.TransformedDistribution(distributions.Normal(y[:, :2], y[:, 2:].exp()), steps)


@pytest.mark.parametrize(
    "end",
    [
        squashed,
        lambda y: distributions.Independent(distributions.Normal(y, 0.3), 1),
        lambda y: distributions.Categorical(probs=y.softmax(-1)),
        lambda y: distributions.Categorical(logits=y.reshape(-1, 2, 2)),
        lambda y: distributions.Bernoulli(logits=y),
    ],
)
def test_a_returned_distribution_is_drawn_from(convert, end):
    net, x = Ending(end), X[[0] * 20000]
    got, theirs = convert(net)(x), net(x).sample().reshape(len(x), -1).double().numpy()
    ours = got.get("continuous_actions", got.get("discrete_actions"))
    np.testing.assert_allclose(
        [ours.mean(0), ours.std(0)], [theirs.mean(0), theirs.std(0)], atol=0.05 * theirs.std(0).max()
    )


@pytest.mark.parametrize(
    ("net", "keys", "words"),
    [
        (lambda: Ending(lambda y: distributions.Beta(y.exp(), 1.0)), {}, "draws from a Beta"),
        (lambda: Ending(lambda y: distributions.LogNormal(y, 1.0)), {}, "through ExpTransform"),
        (lambda: Ending(lambda y: (y, y[:, 0])), {}, r"it gives: 0 \[4\], 1 \[\]"),
        (lambda: Ending(lambda y: y.argmax(1)), {"outputs": "actions"}, "Call it `indices`"),
        (mlp, {"outputs": "probs"}, "Call it `logits`"),
        (mlp, {"submodule": "actor"}, "has no part actor. It has: 0, 1, 2"),
        (mlp, {"method": "act"}, "source.method is act"),
        (mlp, {"inputs": ["obs"]}, "source.inputs has obs"),
        (mlp, {"state": [8]}, "needs the word `batch`"),
        (mlp, {"factory": "a.py:b"}, "Remove source.factory"),
        (lambda: nn.ModuleDict({"critic": mlp(), "actor": mlp()}), {}, "Its parts: critic, actor"),
        (TwoSenses, {"inputs": ["observation"] * 2}, "does not record its observations"),
    ],
)
def test_what_is_wrong_is_named(convert, net, keys, words):
    with pytest.raises(InputError, match=words):
        convert(net(), **keys)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_a_live_module_is_left_as_it_was(convert, dtype):
    net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))
    net.last, net.lock = net(X), threading.Lock()
    before = {name: value.clone() for name, value in net.to(dtype).state_dict().items()}
    file = convert(nn.DataParallel(net), outputs="actions")
    assert all(part.training for part in net.modules()) and net.last.grad_fn is not None
    assert all(torch.equal(x, before[name]) and x.dtype == before[name].dtype for name, x in net.state_dict().items())
    np.testing.assert_allclose(file(X)["continuous_actions"], net.float().eval()(X).detach(), atol=1e-4)


def test_results_with_no_axis_but_the_agents(convert):
    steer, choose = Ending(torch.squeeze, 1), Ending(lambda y: y.argmax(1))
    got = convert(steer, {"observations": [{"shape": [4], "key": "obs"}]}, outputs="actions")(X)
    np.testing.assert_allclose(got["continuous_actions"][:, 0], steer(X).detach(), atol=1e-4)
    got = convert(choose, {"actions": {"branches": [4]}}, outputs="indices")(X)
    assert (got["discrete_actions"][:, 0] == choose(X).numpy()).all()


def test_unity_s_mask_wins_over_the_network_s_own(convert):
    net = Ending(lambda y: y.masked_fill(y < y.mean(1, keepdim=True), -torch.inf))
    file, worst = convert(net, outputs="logits"), net.net(X).argmin(1)
    assert (file(X)["deterministic_discrete_actions"][:, 0] == net(X).argmax(1).numpy()).all()
    assert (file(X, action_masks=torch.eye(4)[worst])["discrete_actions"][:, 0] == worst.numpy()).all()


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = mlp()

    def forward(self, x):
        return self.net(x) if x[0, 0] == 1 else -self.net(x)

    @torch.jit.export
    def act(self, x):
        return self.net(x).tanh()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_methods_convert_unless_they_branch(convert):
    net = torch.jit.script(Scripted())
    got = convert(net, method="act", outputs="actions")(X)
    np.testing.assert_allclose(got["continuous_actions"], net.act(X).detach(), atol=1e-4)
    with pytest.raises(InputError, match="branches on the observations"):
        convert(net, outputs="actions")


def test_a_failed_export_prints_nothing(convert, capfd, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(InputError, match="digamma"):
        convert(Ending(torch.digamma), outputs="actions")
    assert capfd.readouterr().out == ""
