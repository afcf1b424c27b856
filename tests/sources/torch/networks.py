"""Networks as users write them. The tests name this file as their factory."""

import math
import random
from types import SimpleNamespace

import torch
from torch import nn
from torch.distributions import Categorical, Normal

X = torch.randn(40, 4, generator=torch.Generator().manual_seed(0)) * 2


def mlp(inputs=4, outputs=2):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


class Sac(nn.Module):
    """It takes its sizes and bounds from an environment, and samples in the method that also gives the mean."""

    def __init__(self, env):
        super().__init__()
        space = env.single_action_space
        self.net = mlp(env.single_observation_space.shape[0], 2 * space.shape[0])
        self.register_buffer("scale", torch.tensor((space.high - space.low) / 2))
        self.register_buffer("bias", torch.tensor((space.high + space.low) / 2))

    def forward(self, x):
        return self.net(x).chunk(2, 1)

    def get_action(self, x):
        mean, log_std = self(x)
        normal = Normal(mean, log_std.exp())
        drawn = normal.rsample()
        return drawn.tanh() * self.scale + self.bias, normal.log_prob(drawn), mean.tanh() * self.scale + self.bias


class Trainer:
    """No module itself."""

    def __init__(self):
        self.actor, self.critic = mlp(), mlp(6, 1)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head, self.value = nn.LSTM(4, 6, 2), nn.Linear(6, 3), nn.Linear(6, 1)

    def forward(self, x, lstm_state, done):
        kept = tuple((1 - done).view(1, -1, 1) * part for part in lstm_state)
        features, state = self.lstm(x[None], kept)
        return Categorical(logits=self.head(features[0]) * 5), self.value(features[0]), state


class Masked(nn.Module):
    def __init__(self, peeks=False):
        super().__init__()
        self.net, self.peeks = mlp(4, 4), peeks

    def forward(self, x, mask):
        return self.net(x + mask if self.peeks else x).masked_fill(~mask, -1e8).softmax(-1)


class TwoSenses(nn.Module):
    def __init__(self):
        super().__init__()
        self.eye, self.head = nn.Conv2d(3, 2, 3, 2), nn.Linear(2 * 2 * 3 + 4, 2)

    def forward(self, camera, speed):
        return self.head(torch.cat([self.eye(camera.permute(0, 3, 1, 2) / 255).flatten(1), speed], 1))


class Unregistered(nn.Module):
    def __init__(self):
        super().__init__()
        self.projection, self.net = torch.randn(4, 4), mlp()

    def forward(self, x):
        return self.net(x @ self.projection)


class Normalizing(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor = mlp()
        self.register_buffer("obs_mean", torch.randn(4))
        self.register_buffer("obs_var", torch.rand(4) + 0.5)

    def forward(self, x):
        return self.actor((x - self.obs_mean) / (self.obs_var + 1e-8).sqrt())


class Learner:
    """A DQN agent that is no module, and whose first network is not the one that acts."""

    def __init__(self):
        self.target, self.policy, self.epsilon = mlp(4, 3), mlp(4, 3), 0.2
        self.optimizer = torch.optim.Adam(self.policy.parameters())

    def select_action(self, state):
        if random.random() < self.epsilon:
            return random.randrange(3)
        return self.policy(torch.from_numpy(state)[None]).argmax().item()


class Sized(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.actor = mlp(width)

    def get_action(self, x):
        return self.actor(x)


def spaces(name):
    actions = SimpleNamespace(n=3, shape=()) if "Discrete" in name else SimpleNamespace(shape=(2,))
    return SimpleNamespace(single_observation_space=SimpleNamespace(shape=(4,)), single_action_space=actions)


def two_hidden(inputs, outputs, widths=(64, 64), activation=nn.Tanh):
    first, second = widths
    hidden = [nn.Linear(inputs, first), activation(), nn.Linear(first, second), activation()]
    return nn.Sequential(*hidden, nn.Linear(second, outputs))


class DiscretePpo(nn.Module):
    """It has the names and sizes of CleanRL's agent."""

    def __init__(self, envs):
        super().__init__()
        inputs = envs.single_observation_space.shape[0]
        self.critic = two_hidden(inputs, 1)
        self.make_actor(inputs, envs.single_action_space)

    def make_actor(self, inputs, space):
        self.actor = two_hidden(inputs, space.n)

    def distribution(self, x):
        return Categorical(logits=self.actor(x))

    def get_action_and_value(self, x):
        distribution = self.distribution(x)
        action = distribution.sample()
        return action, distribution.log_prob(action), distribution.entropy(), self.critic(x)


class ContinuousPpo(DiscretePpo):
    def make_actor(self, inputs, space):
        self.actor_mean = two_hidden(inputs, math.prod(space.shape))
        self.actor_logstd = nn.Parameter(torch.randn(1, math.prod(space.shape)))

    def distribution(self, x):
        return Normal(self.actor_mean(x), self.actor_logstd.exp())


class SacActor(nn.Module):
    """It has the names of CleanRL's."""

    def __init__(self, observation_space, action_space):
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(observation_space.shape[0], 8), nn.Linear(8, 8)
        self.fc_mean, self.fc_logstd = nn.Linear(8, action_space.shape[0]), nn.Linear(8, action_space.shape[0])
        self.register_buffer("action_scale", torch.tensor(action_space.high - action_space.low) / 2)
        self.register_buffer("action_bias", torch.tensor(action_space.high + action_space.low) / 2)

    def forward(self, x):
        features = self.fc2(self.fc1(x).relu()).relu()
        return self.fc_mean(features), self.fc_logstd(features)

    def get_action(self, x):
        mean, log_std = self(x)
        return Normal(mean, log_std.exp()).rsample().tanh() * self.action_scale + self.action_bias, mean
