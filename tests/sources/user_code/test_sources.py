"""Every source that runs the user's code treats it alike. Each gets the same layer inside its own kind of network."""

import importlib
import sys
import threading

import gymnasium
import numpy as np
import pytest
import torch

import bridge
from bridge.errors import InputError
from tests.policies import File

X = torch.randn(30, 3, generator=torch.Generator().manual_seed(0))
OBSERVATIONS, ACTIONS = gymnasium.spaces.Box(-np.inf, np.inf, (3,)), gymnasium.spaces.Box(-1, 1, (2,))

LAYER = """
import torch

class Capped(torch.nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.linear = torch.nn.Linear(3, outputs)
        self.register_buffer("high", torch.tensor([0.5, torch.inf, 0.2]))

    def forward(self, x):
        return 0.3 * torch.{activation}(self.linear(torch.minimum(x, self.high)))
"""
CODE = {
    "torch": """
def make():
    return Capped(2)
""",
    "sb3": """
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

class make(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 5)
        self.layer = Capped(5)

    def forward(self, x):
        return self.layer(x)
""",
    "rllib": """
from ray.rllib.core.rl_module.torch import TorchRLModule

class make(TorchRLModule):
    def setup(self):
        self.layer = Capped(4)

    def _forward(self, batch, **kwargs):
        return {"action_dist_inputs": self.layer(batch["obs"])}
""",
}


class Game(gymnasium.Env):
    observation_space, action_space = OBSERVATIONS, ACTIONS


class Trained:
    """A live model of one framework, built from the files in `folder` as a training script would."""

    def __init__(self, framework, folder):
        self.framework, self.folder = framework, folder
        self.keys = {"outputs": "actions"} if framework == "torch" else {}
        make = importlib.import_module("own_agent").make
        torch.manual_seed(0)
        if framework == "sb3":
            from stable_baselines3 import PPO

            options = {"features_extractor_class": make, "net_arch": []}
            self.model = PPO("MlpPolicy", Game(), policy_kwargs=options)
            self.model.policy.action_net.reset_parameters()
            self.layer = self.model.policy.features_extractor.layer
        elif framework == "rllib":
            self.model = make(observation_space=OBSERVATIONS, action_space=ACTIONS, model_config={})
            self.layer = self.model.layer
        else:
            self.model = self.layer = make()

    def convert(self, *, live):
        if live:
            return bridge.convert(self.model, self.folder / "m.onnx", source=self.keys)
        path = self.folder / "saved.zip"
        if self.framework == "sb3":
            self.model.save(path)
        elif self.framework == "rllib":
            path = self.folder / "saved"
            self.model.save_to_path(path)
        else:
            torch.save(self.model.state_dict(), path)
        keys = self.keys | {"factory": f"{self.folder}/own_agent.py:make"}
        return bridge.convert(path, self.folder / "m.onnx", source=keys, observations=[{"shape": [3]}])

    def assert_acts_as(self, result):
        if self.framework == "sb3":
            theirs = self.model.predict(X.numpy(), deterministic=True)[0]
        else:
            theirs = self.layer(X)[:, :2].detach()
        np.testing.assert_allclose(File(result.output)(X)["deterministic_continuous_actions"], theirs, atol=1e-5)


@pytest.fixture(params=CODE)
def trained(request, tmp_path, monkeypatch):
    (tmp_path / "own_layer.py").write_text(LAYER.format(activation="tanh"))
    (tmp_path / "own_agent.py").write_text("from own_layer import Capped\n" + CODE[request.param])
    monkeypatch.syspath_prepend(tmp_path)
    yield Trained(request.param, tmp_path)
    del sys.modules["own_layer"], sys.modules["own_agent"]


@pytest.mark.parametrize("live", [False, True], ids=["file", "live"])
def test_infinity_is_a_bound_in_a_buffer_and_divergence_in_a_weight(trained, live):
    trained.assert_acts_as(trained.convert(live=live))
    trained.layer.linear.weight.data[0, 0] = torch.inf
    with pytest.raises(InputError, match="training diverged"):
        trained.convert(live=live)


def test_a_live_model_may_hold_what_cannot_be_copied_and_is_left_as_it_was(trained, tmp_path):
    layer = trained.layer
    with (tmp_path / "log").open("w") as file:
        layer.lock, layer.logs, layer.last = threading.Lock(), {"file": file}, [layer(X)]
        layer.train()
        generator = torch.get_rng_state()
        result = trained.convert(live=True)
    assert layer.training and layer.last[0].grad_fn is not None
    assert torch.equal(generator, torch.get_rng_state())
    trained.assert_acts_as(result)


def test_the_factory_gets_its_own_neighbor_and_not_the_callers(trained, monkeypatch):
    callers = type(sys)("own_layer")
    exec(LAYER.format(activation="relu"), vars(callers))
    monkeypatch.setitem(sys.modules, "own_layer", callers)
    trained.assert_acts_as(trained.convert(live=False))
    assert sys.modules["own_layer"] is callers


def test_a_fault_of_ours_is_not_called_the_users(trained, monkeypatch):
    monkeypatch.setattr("bridge.checks.parity.np", None)
    with pytest.raises(Exception, match="NoneType") as error:
        trained.convert(live=True)
    assert "Your code failed" not in str(error.value)


def test_a_fault_of_the_users_is_named_with_its_line(trained):
    (trained.folder / "own_layer.py").write_text(LAYER.format(activation="no_such_function"))
    with pytest.raises(InputError, match=r"Your code failed .*own_layer\.py, line 11"):
        trained.convert(live=False)
