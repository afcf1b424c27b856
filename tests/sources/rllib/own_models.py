"""Models as users write them."""

import torch
from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
from ray.rllib.algorithms.ppo.ppo_catalog import PPOCatalog
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.models.torch.recurrent_net import RecurrentNetwork
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from torch import nn


class Gated(TorchRLModule, ValueFunctionAPI):
    """Reads a Dict by itself, and has a buffer with open bounds."""

    def setup(self):
        width = self.model_config["width"]
        self.gate, self.body, self.out = nn.Linear(2, width), nn.Linear(3, width), nn.Linear(width, 4)
        self.register_buffer("high", torch.tensor([0.5, torch.inf, torch.inf]))

    def _forward(self, batch, **kwargs):
        observation = batch["obs"]
        body = self.body(torch.minimum(observation["body"], self.high))
        return {"action_dist_inputs": self.out(self.gate(observation["gate"]).sigmoid() * body)}

    def compute_values(self, batch, embeddings=None):
        return batch["obs"]["gate"][:, 0]


class Joined(TorchRLModule, ValueFunctionAPI):
    """Depends on the order of a Dict, both in its space and in its batch."""

    def setup(self):
        self.names = list(self.observation_space.spaces)
        self.by_space, self.by_batch = nn.Linear(5, 4), nn.Linear(5, 4)

    def _forward(self, batch, **kwargs):
        by_space = self.by_space(torch.cat([batch["obs"][name] for name in self.names], -1))
        return {"action_dist_inputs": by_space + self.by_batch(torch.cat(list(batch["obs"].values()), -1))}

    def compute_values(self, batch, embeddings=None):
        return self._forward(batch)["action_dist_inputs"][:, 0]


class Penalizing(TorchRLModule, ValueFunctionAPI):
    """Masks without a logarithm, under a key of its own, and reads the mask as an observation too."""

    def setup(self):
        self.out = nn.Linear(5 + self.action_space.n, self.action_space.n)

    def _forward(self, batch, **kwargs):
        mask = batch["obs"]["legal"]
        logits = self.out(torch.cat([mask, batch["obs"]["observations"]], -1))
        return {"action_dist_inputs": logits.masked_fill(mask < 0.5, -1e9)}

    def compute_values(self, batch, embeddings=None):
        return batch["obs"]["observations"][:, 0]


class SoftCatalog(PPOCatalog):
    """Its layers have the shapes of RLlib's own, and another activation."""

    def __init__(self, observation_space, action_space, model_config_dict):
        super().__init__(observation_space, action_space, model_config_dict | {"fcnet_activation": "Softsign"})


class Doubled(DefaultPPOTorchRLModule):
    def _forward(self, batch, **kwargs):
        return super()._forward(batch | {"obs": batch["obs"] * 2}, **kwargs)


class Secretive(ConnectorV2):
    def __call__(self, *, batch, **kwargs):
        return batch


class Skip(TorchModelV2, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name, gain=1.0):
        nn.Module.__init__(self)
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs or 4, model_config, name)
        self.gain, self.near, self.far = gain, nn.Linear(2, self.num_outputs), nn.Linear(5, self.num_outputs)

    def forward(self, input_dict, state, seq_lens):
        self.result = self.near(input_dict["obs"][0]) + self.gain * self.far(input_dict["obs_flat"]).tanh()
        return self.result, state

    def value_function(self):
        return self.result[:, 0]


class Ordered(TorchModelV2, nn.Module):
    """Joins a Dict in the order of its space."""

    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        nn.Module.__init__(self)
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        self.out = nn.Linear(4, num_outputs)

    def forward(self, input_dict, state, seq_lens):
        self.result = self.out(torch.cat([input_dict["obs"]["z"], input_dict["obs"]["a"].tanh()], 1))
        return self.result, state

    def value_function(self):
        return self.result[:, 0]


class Remembering(RecurrentNetwork, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        nn.Module.__init__(self)
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        self.gru, self.out = nn.GRU(5, 3, batch_first=True), nn.Linear(3, num_outputs)

    def get_initial_state(self):
        return [torch.full((3,), 0.5)]

    def forward_rnn(self, inputs, state, seq_lens):
        self.features, after = self.gru(inputs, state[0][None])
        return self.out(self.features), [after[0]]

    def value_function(self):
        return self.features[..., 0].reshape(-1)


class Adventurous(Gated):
    """Explores with a wider Gaussian than inference gives."""

    def _forward_exploration(self, batch, **kwargs):
        parameters = self._forward(batch)["action_dist_inputs"]
        return {"action_dist_inputs": parameters + torch.tensor([0.0, 0.0, 1.0, 1.0])}


class Contrary(DefaultDQNTorchRLModule):
    """Does not take the best Q-value."""

    def _forward_inference(self, batch, **kwargs):
        return {"actions": self.compute_q_values(batch)["qf_preds"].argmin(-1)}
