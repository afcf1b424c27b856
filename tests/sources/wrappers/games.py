"""A game that keeps what it sent and received, and policies of each source to play it."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

import bridge

STEPS = 10


def box(*shape, low=-np.inf, high=np.inf, dtype=np.float32):
    return spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), dtype=dtype)


VECTOR = box(4, low=[-3, 0, 10, -50], high=[3, 1, 30, 5])
ACTIONS = box(2, low=[-2, 0.5], high=[1, 0.75])


class Game(gymnasium.Env):
    def __init__(self, observation_space=VECTOR, action_space=ACTIONS):
        self.observation_space, self.action_space = observation_space, action_space
        observation_space.seed(0)
        self.sent, self.received, self.speed = [], [], 2.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sent, self.received = [self.observation_space.sample()], []
        return self.sent[-1], {}

    def step(self, action):
        self.received.append(np.array(action))
        self.sent.append(self.observation_space.sample())
        return self.sent[-1], 1.0, False, len(self.received) >= 50, {}


def layers(env):
    while env is not None:
        yield env
        attributes = vars(env)
        env = attributes.get("venv") or attributes.get("env") or next(iter(attributes.get("envs", ())), None)


def warm_up(env):
    """Gives the normalizers statistics, and then freezes them as an evaluation does."""
    env.reset()
    for _ in range(20):
        space = env.action_space
        action = np.zeros(space.shape, space.dtype) if isinstance(space, spaces.Box) else space.sample()
        env.step(np.stack([action] * env.num_envs) if hasattr(env, "step_wait") else action)
    for layer in layers(env):
        for flag in {"_update_running_mean", "training"} & vars(layer).keys():
            setattr(layer, flag, False)
    return env


def as_unity_sends(value, space, layout="hwc"):
    if isinstance(space, spaces.Dict):
        return [part for key in space for part in as_unity_sends(value[key], space[key], layout)]
    value = np.asarray(value, np.float32)
    if space.dtype == np.uint8:
        value = value[None] if value.ndim == 2 else value.transpose(2, 0, 1) if layout == "hwc" else value
        return [value[None] / 255]
    return [value.reshape(1, -1)]


def assert_plays_alike(path, env, act, layout="hwc"):
    """The file, given what the game sent, must give what the game received from the policy through the wrappers."""
    vec_env = hasattr(env, "step_wait")
    observation = env.reset() if vec_env else env.reset()[0]
    for _ in range(STEPS):
        observation = env.step(act(observation))[0]
    *_, game = layers(env)
    runner = bridge.Runner(path, deterministic=True)
    for sent, received in zip(game.sent, game.received, strict=False):
        continuous, discrete = runner.act(as_unity_sends(sent, game.observation_space, layout))
        np.testing.assert_allclose(np.append(continuous, discrete), np.ravel(received), atol=2e-4)
    assert len(game.received) == STEPS


def scrambled(module, seed=0):
    """Fresh weights give nearly the same action everywhere, which would hide most mistakes."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in module.parameters():
            if weight.ndim > 1:
                weight.copy_(torch.randn(weight.shape, generator=generator) / weight[0].numel() ** 0.5)
    return module


def sb3_model(env, policy=None, **options):
    from stable_baselines3 import PPO

    policy = policy or ("MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy")
    model = PPO(policy, env, n_steps=8, batch_size=8, device="cpu", policy_kwargs={"net_arch": [8], **options})
    scrambled(model.policy)
    return model, lambda observation: model.predict(observation, deterministic=True)[0]


def torch_actor(env):
    single = getattr(env, "single_observation_space", env.observation_space)
    size = int(np.prod(single.shape))
    actor = scrambled(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(size, 8), torch.nn.Tanh()))
    actor.append(scrambled(torch.nn.Linear(8, 2)))

    def act(observation):
        actions = actor(torch.tensor(observation, dtype=torch.float32).reshape(-1, *single.shape)).detach().numpy()
        return actions if hasattr(env, "num_envs") else actions[0]

    return actor, act


def codes(result):
    """Every model with memory is told that Unity may not reset it, whatever its wrappers are."""
    return [one.code for one in result.findings if one.severity != "note" and one.code != "memory-not-reset"]
