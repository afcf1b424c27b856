"""Builds RLlib algorithms inside this process, and records what they do. It also runs on Ray 2.10, and from 2.38 on."""

import contextlib
import importlib
import os
from unittest import mock

os.environ.update(RAY_ENABLE_AUTO_CONNECT="0", RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")

import gymnasium
import numpy as np
import ray
import tree
from gymnasium import spaces
from ray.rllib.algorithms.registry import ALGORITHMS
from ray.rllib.utils.spaces import space_utils
from ray.tune.registry import register_env

STEPS = 8
SAMPLES = 2000


class RayStartedError(BaseException):
    """Not an Exception, so that nothing in Ray can catch it and carry on."""


@contextlib.contextmanager
def without_ray():
    """Starting Ray contacts cloud metadata addresses. With no remote workers, RLlib only passes values to itself."""
    refuse = mock.Mock(side_effect=RayStartedError("something tried to start Ray"))
    with (
        mock.patch.multiple(ray, init=refuse, put=lambda value, **_: value, get=lambda value, **_: value),
        mock.patch("ray._private.worker.init", refuse),
        mock.patch("ray._private.node.Node.__init__", refuse),
        mock.patch("ray.tune.trainable.Trainable._create_logger", create=True),
        mock.patch("ray.tune.trainable.Trainable._open_logfiles"),
    ):
        yield


def box(*shape, low=-np.inf, high=np.inf, dtype=np.float32):
    return spaces.Box(
        np.broadcast_to(low, shape).astype(dtype), np.broadcast_to(high, shape).astype(dtype), dtype=dtype
    )


def image(*shape):
    return box(*shape, low=0, high=1)


BOUNDED = box(2, low=[-1, 0.5], high=[3, 0.75])


class Mask(spaces.Box):
    """Zeros and ones, with at least one of each."""

    def __init__(self, size):
        super().__init__(0, 1, (size,))

    def sample(self):
        values = super().sample()
        return np.float32(values >= np.median(values))


def masked(size, key="action_mask"):
    """The observation space of RLlib's action-masking examples."""
    return spaces.Dict({key: Mask(size), "observations": box(5)})


class Replay(gymnasium.Env):
    """Shows the same observations in every episode, and keeps the actions of the last whole one."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        observation_space.seed(0)
        self.observations = [observation_space.sample() for _ in range(STEPS + 1)]
        self.actions, self.played = [], []

    def reset(self, *, seed=None, options=None):
        self.actions = []
        return self.observations[0], {}

    def step(self, action):
        self.actions.append(action)
        if done := len(self.actions) == STEPS:
            self.played = self.actions
        return self.observations[len(self.actions)], 0.0, done, False, {}


def latest_env(_):
    """Ray pickles this, so a closure would hand RLlib a copy of the environment."""
    return Replay.latest


def configure(name, stack, observation_space, action_space, model=None, framework="torch", **settings):
    """The config, and the environment that it will use."""
    env = Replay.latest = Replay(observation_space, action_space)
    register_env("replay", latest_env)
    config = getattr(importlib.import_module(f"ray.rllib.algorithms.{name.lower()}"), f"{name}Config", None)
    config = (
        (config() if config else ALGORITHMS[name]()[1])
        .environment("replay", disable_env_checking=True)
        .framework(framework)
    )
    settings = {"seed": 0, "explore": False, "log_level": "ERROR", "batch_mode": "complete_episodes", **settings}
    if hasattr(config, "api_stack"):
        new = stack == "new"
        config.api_stack(enable_rl_module_and_learner=new, enable_env_runner_and_connector_v2=new)
        settings |= {"num_env_runners": 0, "num_learners": 0}
    else:
        settings |= {"num_rollout_workers": 0, "eager_tracing": False}
    if stack == "new":
        if "connectors" in settings:
            connectors = settings.pop("connectors")
            config.env_runners(env_to_module_connector=lambda *_, **__: connectors())
        if "module" in settings:
            config.rl_module(rl_module_spec=settings.pop("module"))
        config.rl_module(model_config={"fcnet_hiddens": [7, 6], **(model or {})})
    else:
        config.model.update({"fcnet_hiddens": [7, 6], **(model or {})})
        settings |= {"rollout_fragment_length": STEPS, "train_batch_size": 128 * STEPS}
    if name in ("DQN", "SAC"):
        kind = {"type": "MultiAgentReplayBuffer"} if stack == "old" else config.replay_buffer_config
        settings = {"replay_buffer_config": kind | {"capacity": 10}, "hiddens": [5, 4]} | settings
    for key, value in settings.items():
        setattr(config, key, value)
    return config, env


def scramble(weights, seed=0):
    """Fresh weights give nearly the same action everywhere, which would hide most mistakes."""
    random = np.random.default_rng(seed)

    def draw(path, array):
        array, name = np.asarray(array), str(path[-1])
        if "clip_param" in name or "epsilon" in name:
            return array
        if "target_entropy" in name or not array.size or np.isinf(array).any():
            return array
        if "sigma" in name:  # The old stack adds this noise even when it evaluates.
            return np.zeros_like(array)
        spread = 0.3 if array.ndim < 2 else 2 / (array.size / min(array.shape[0], array.shape[-1])) ** 0.5
        return random.normal(0, spread, array.shape).astype(array.dtype)

    return tree.map_structure_with_path(draw, weights)


def old_worker(config):
    """An old-stack worker whose policy has random weights, and whose filter has seen an episode and is then frozen."""
    from ray.rllib.evaluation.rollout_worker import RolloutWorker
    from ray.tune.registry import ENV_CREATOR, _global_registry

    policy_class = config.algo_class.get_default_policy_class(config)
    worker = RolloutWorker(
        env_creator=_global_registry.get(ENV_CREATOR, "replay"), config=config, default_policy_class=policy_class
    )
    policy = worker.get_policy()
    weights = policy.get_weights()
    if isinstance(weights, list):  # tf2
        named = [{variable.name: array} for variable, array in zip(policy.variables(), weights, strict=True)]
        policy.set_weights(tree.flatten(scramble(named)))
    else:
        policy.set_weights(scramble(weights))
    if config.observation_filter != "NoFilter":
        worker.sample()
        policy.agent_connectors.in_eval()
        worker.sample()  # Its first observation was filtered before the freeze.
    return worker


def new_algorithm(config):
    """The same for the new stack."""
    algorithm = config.build_algo() if hasattr(config, "build_algo") else config.build()
    module, runner = algorithm.learner_group._learner.module, algorithm.env_runner
    for name in module.keys():  # noqa: SIM118 (not a dict)
        weights = scramble(module[name].get_state())
        module[name].set_state(weights)
        (runner.module[name] if hasattr(runner.module, "keys") else runner.module).set_state(weights)
    for connector in runner._env_to_module.connectors:
        if hasattr(connector, "_update_stats"):
            runner.sample(num_episodes=1)
            connector._update_stats = False
    return algorithm


def columns(actions, prefix=""):
    """Actions, each nested as its space is, as one array of the continuous ones and one of the choices."""
    parts = [np.array(part).reshape(len(actions), -1) for part in zip(*map(tree.flatten, actions), strict=True)]
    return {
        prefix + name: np.hstack([np.zeros((len(actions), 0)), *(part for part in parts if part.dtype.kind == kind)])
        for name, kind in (("continuous", "f"), ("discrete", "i"))
    }


def recorded(observations, actions):
    """One [steps, ...] array for each leaf of the observation, by its key, and the actions that the env received."""
    leaves = [dict(tree.flatten_with_path(observation)) for observation in observations[:STEPS]]
    observed = {"obs " + ".".join(map(str, path)): [step[path] for step in leaves] for path in leaves[0]}
    return {name: np.array(values, np.float32) for name, values in observed.items()} | columns(actions)


def sampled(distribution_of, parameters, config, action_space):
    """Many draws from RLlib's own distribution for the first observation, as the environment would get them."""
    import torch

    with torch.random.fork_rng():
        torch.manual_seed(0)
        drawn = distribution_of(torch.tensor(np.tile(np.ravel(parameters), (SAMPLES, 1)))).sample()
    drawn, space = tree.map_structure(np.asarray, drawn), space_utils.get_base_struct_from_space(action_space)
    if config.normalize_actions:
        drawn = space_utils.unsquash_action(drawn, space)
    if config.clip_actions and not (config.normalize_actions and config.enable_env_runner_and_connector_v2):
        drawn = space_utils.clip_action(drawn, space)
    return columns(space_utils.unbatch(drawn), "sampled ")


def play_and_save(folder, name, stack, observation_space, action_space, model=None, explores=False, **settings):
    """Saves a checkpoint in `folder`, and returns the episode that RLlib itself played with it.

    With `explores`, the samples are the discrete actions that the old stack's exploration drew.
    """
    config, env = configure(name, stack, observation_space, action_space, model, **settings)
    with without_ray():
        if stack == "new":
            algorithm = new_algorithm(config)
            runner = algorithm.env_runner
            (episode,) = runner.sample(num_episodes=1, explore=False)
            algorithm.save_to_path(str(folder))
            algorithm.cleanup()
            outputs = episode.extra_model_outputs
            distribution_of = runner.module.get_exploration_action_dist_cls().from_logits
        else:
            worker = old_worker(config)
            batch, policy = worker.sample().as_multi_agent()["default_policy"], worker.get_policy()
            policy.export_checkpoint(str(folder))
            outputs, distribution_of = batch, lambda parameters: policy.dist_class(parameters, policy.model)
            if explores:
                drawn = policy.compute_actions(batch["obs"][[0] * SAMPLES], explore=True)[0]
                return recorded(env.observations, env.played) | columns(list(drawn), "sampled ")
            if name == "SAC":  # It keeps none of this in its batches.
                outputs = policy.compute_actions(batch["obs"][:1], explore=False)[2]
    played = recorded(env.observations, env.played)
    if name == "DQN" or config.framework_str != "torch":
        return played
    return played | sampled(distribution_of, outputs["action_dist_inputs"][0], config, action_space)
