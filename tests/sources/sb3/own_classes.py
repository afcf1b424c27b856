"""Classes as users write them."""

import torch
from gymnasium.spaces import flatdim
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn


class Joined(BaseFeaturesExtractor):
    def __init__(self, observation_space, features_dim=6, gain=1.0, activation=nn.Tanh):
        super().__init__(observation_space, features_dim)
        self.keys, self.gain = list(getattr(observation_space, "spaces", ())), gain
        linear = nn.Linear(flatdim(observation_space), features_dim)
        self.layers = nn.Sequential(linear, nn.BatchNorm1d(features_dim), nn.Dropout(0.5), activation())

    def forward(self, observations):
        parts = [observations[key] for key in self.keys] or [observations]
        self.last = self.layers(torch.cat([part.flatten(1) for part in parts], 1))
        return self.last * self.gain


class Residual(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.latent_dim_pi = self.latent_dim_vf = size
        self.actor, self.critic = nn.Linear(size, size), nn.Linear(size, size)

    def forward(self, features):
        return self.forward_actor(features), self.forward_critic(features)

    def forward_actor(self, features):
        return features + self.actor(features).tanh()

    def forward_critic(self, features):
        return self.critic(features)


class ResidualPolicy(ActorCriticPolicy):
    def _build_mlp_extractor(self):
        self.mlp_extractor = Residual(self.features_dim)


class CoolerPolicy(ActorCriticPolicy):
    def _get_action_dist_from_latent(self, latent_pi):
        return self.action_dist.proba_distribution(self.action_net(latent_pi), self.log_std - 1)
