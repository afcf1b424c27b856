"""Small SB3 models, and the comparison of a written file with what SB3 does behind its own wrappers."""

import gymnasium as gym
import numpy as np
import sb3_contrib
import stable_baselines3
import torch
from gymnasium.spaces import Box, Dict
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import bridge
from bridge.profile import make_profile
from bridge.sources.read import read_policy

EPISODE = 5
VECTOR = Box(-np.inf, np.inf, (4,))
BOUNDED = Box(np.float32([-2, 0, 10]), np.float32([2, 1, 50]))
CLIPPED = Box(np.float32([-1, 0, -3]), np.float32([0.5, 2, 1]))
PICTURE = Box(0, 255, (36, 40, 3), np.uint8)
OFF_POLICY = ("SAC", "TQC", "CrossQ", "TD3", "DDPG", "DQN", "QRDQN")


class Game(gym.Env):
    """Random observations, far from normalized. `sent` is the last one, as Unity's sensors would give it."""

    def __init__(self, observations, actions, seed=0):
        self.observation_space, self.action_space, self.random = observations, actions, np.random.default_rng(seed)
        self.observation_space.seed(seed)

    def draw(self, space):
        if isinstance(space, Dict):
            return {key: self.draw(part) for key, part in space.spaces.items()}
        if isinstance(space, Box) and not space.is_bounded():
            return self.random.normal(1, 2, space.shape).astype(np.float32)
        return space.sample()

    def reset(self, *, seed=None, options=None):
        self.steps, self.sent = 0, self.draw(self.observation_space)
        return self.sent, {}

    def step(self, action):
        self.steps, self.sent = self.steps + 1, self.draw(self.observation_space)
        return self.sent, 1.0, self.steps == EPISODE, False, {}

    def action_masks(self):
        return np.ones(int(getattr(self.action_space, "n", 1)), bool)


def environment(observations=VECTOR, actions=CLIPPED, seed=0):
    return DummyVecEnv([lambda: Game(observations, actions, seed)])


def make(algorithm, env, policy=None, *, learn=0, seed=0, use_sde=False, **options):
    """A model with large random weights, so that no output is near zero."""
    kind = getattr(stable_baselines3, algorithm, None) or getattr(sb3_contrib, algorithm)
    policy = policy or ("MultiInputPolicy" if isinstance(env.observation_space, Dict) else "MlpPolicy")
    policy = policy.replace("Policy", "LstmPolicy") if algorithm == "RecurrentPPO" else policy
    settings = {"buffer_size": 64, "learning_starts": 1000} if algorithm in OFF_POLICY else {}
    if algorithm in ("PPO", "MaskablePPO", "RecurrentPPO"):
        settings = {"n_steps": 8, "batch_size": 8, "n_epochs": 1}
    settings |= {"use_sde": True} if use_sde else {}
    options = options if policy == "LinearPolicy" else {"net_arch": [8]} | options
    model = kind(policy, env, policy_kwargs=options, seed=seed, device="cpu", **settings)
    if learn:
        model.set_logger(Logger(None, []))  # The default one leaves a folder behind.
        model.learn(learn)
    for name, values in model.policy.state_dict().items():
        if values.is_floating_point():
            spread = 1.5 / values[0].numel() ** 0.5 if values.ndim > 1 else 0.3
            values.uniform_(0.2, 2) if name.endswith("_var") else values.normal_(0, spread)
    return model


def sensed(game):
    spaces, sent = game.observation_space, game.sent
    pairs = [(spaces[key], sent[key]) for key in spaces] if isinstance(spaces, Dict) else [(spaces, sent)]
    arrays = []
    for space, values in pairs:
        values = np.atleast_1d(values)
        if values.ndim == 3:
            values = values.transpose(2, 0, 1) if values.shape[2] < values.shape[0] else values
            values = values / 255 if space.dtype == np.uint8 else values
        arrays.append(values[None].astype(np.float32))
    return arrays


def differences(model, path, steps=2 * EPISODE + 2, unity_stacks=1):
    """For each step of a few episodes, how far the file's greedy action is from `predict`'s."""
    env, runner = model.get_env(), bridge.Runner(path, deterministic=True)
    if normalizer := model.get_vec_normalize_env():
        normalizer.training = False
    game, observation, state, done, found, history = env.unwrapped.envs[0], env.reset(), None, [True], [], []
    for _ in range(steps):
        sensors = sensed(game)
        if done[0]:
            runner.reset()
            history = [[np.zeros_like(one) for one in sensors]] * unity_stacks
        history = [*history[1:], sensors]
        action, state = model.predict(observation, state=state, episode_start=np.array(done), deterministic=True)
        ours = np.concatenate(list(runner.act([np.concatenate(one, 1) for one in zip(*history, strict=True)])), 1)
        found.append(np.abs(ours.ravel() - action.ravel()).max() / max(1, np.abs(action).max()))
        observation, _, done, _ = env.step(action)
    return np.array(found)


def normalized(algorithm="PPO", seed=0, observations=VECTOR, **settings):
    """A model that has been trained behind VecNormalize."""
    env = VecNormalize(environment(observations, BOUNDED if algorithm == "SAC" else Box(-3, 3, (2,)), seed), **settings)
    return make(algorithm, env, learn=16 if algorithm == "PPO" else 200, seed=seed)


def save(model, zip_path, statistics=None):
    model.save(zip_path)
    if statistics:
        statistics.parent.mkdir(exist_ok=True)
        model.get_vec_normalize_env().save(statistics)
    return zip_path


def read(path, **keys):
    return read_policy(make_profile({"source": {"checkpoint": path, **keys}}))


def used(policy):
    """The fact that names the statistics that were baked in, if any were."""
    return next((fact for fact in policy.facts if "baked in" in fact), "")


def converted(model, folder, **keys):
    """The result of converting the model's zip."""
    model.save(folder / "model.zip")
    return bridge.convert(folder / "model.zip", folder / "model.onnx", **keys)


def assert_same(model, result, **how):
    assert differences(model, result.output, **how).max() < 1e-4


def codes(result):
    return {finding.code for finding in result.findings}


def state_of(model):
    """Everything that a conversion might disturb."""
    weights = {name: values.tolist() for name, values in model.policy.state_dict().items()}
    modes = [module.training for module in model.policy.modules()]
    return weights, modes, torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
