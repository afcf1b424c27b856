"""As record.py, for Ray 1.13 (Python 3.10, gym 0.21, tensorflow 2.11, tensorflow-probability)."""

import json
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

os.environ.update(RAY_ENABLE_AUTO_CONNECT="0", RAY_USAGE_STATS_ENABLED="0")

import gym
import numpy as np
import ray
import tree
from gym import spaces
from ray.rllib.agents.registry import get_trainer_class
from ray.rllib.env import MultiAgentEnv
from ray.tune.logger import NoopLogger
from ray.tune.utils.util import SafeFallbackEncoder

BOUNDED = spaces.Box(np.float32([-1, 0.5]), np.float32([3, 0.75]))
SMALL = {"fcnet_hiddens": [7, 6]}
CONV = {"conv_filters": [[4, [3, 3], 2], [5, [4, 3], 1]]}
BUFFER = {"replay_buffer_config": {"capacity": 10}}


def box(*shape):
    return spaces.Box(-np.inf, np.inf, shape)


# The name of the policy (None for a single agent), and the rest of the config.
CASES = {
    "unity": ("PPO", "Striker", spaces.Tuple([box(5), box(3)]), spaces.MultiDiscrete([3, 3, 2]), {"model": SMALL}),
    "filter": (
        "PPO",
        "3DBall",
        box(8),
        BOUNDED,
        {"model": SMALL | {"fcnet_activation": "relu"}, "observation_filter": "MeanStdFilter"},
    ),
    "lstm": (
        "IMPALA",
        "Hall",
        box(4),
        spaces.Discrete(5),
        {"model": SMALL | {"use_lstm": True, "lstm_cell_size": 4, "lstm_use_prev_action": True}},
    ),
    "mixed": ("PPO", "Sorter", spaces.Tuple([box(7, 6, 3), box(3), box(2)]), BOUNDED, {"model": SMALL | CONV}),
    "sac": ("SAC", "Walker", box(4), BOUNDED, {"policy_model": SMALL, "Q_model": SMALL, **BUFFER}),
    "single_agent": ("PPO", None, box(4), BOUNDED, {"model": SMALL, "normalize_actions": False, "clip_actions": True}),
    "single_dqn": ("DQN", None, box(4), spaces.Discrete(6), {"model": SMALL, "hiddens": [5], "num_atoms": 3, **BUFFER}),
}


class Still(gym.Env):
    def __init__(self, _):
        self.observation_space, self.action_space = Still.spaces
        self._agent_ids = {0}


class StillTeam(Still, MultiAgentEnv):
    pass


class NeverError(BaseException):
    """Not an Exception, so that nothing in Ray can catch it and carry on."""


def record(folder, algorithm, name, observed, acted, config):
    Still.spaces, policy_id = (observed, acted), name or "default_policy"
    if name:
        config = config | {"multiagent": {"policies": {name: (None, observed, acted, {})}}}
    settings = config | {"num_workers": 0, "num_gpus": 0, "disable_env_checking": True, "simple_optimizer": True}
    settings["multiagent"] = dict(settings.get("multiagent", {}), policy_mapping_fn=lambda *_, **__: policy_id)
    settings["multiagent"]["policies"] = dict(settings["multiagent"].get("policies", {}))
    trainer = get_trainer_class(algorithm)(
        settings, StillTeam if name else Still, lambda config: NoopLogger(config, str(folder))
    )
    policy, worker, random = trainer.get_policy(policy_id), trainer.workers.local_worker(), np.random.default_rng(0)
    policy.set_weights({key: random.normal(0, 0.5, np.shape(value)) for key, value in policy.get_weights().items()})
    observed.seed(0)
    observations = [observed.sample() for _ in range(8)]
    for observation in observations:
        worker.filters[policy_id](worker.preprocessors[policy_id].transform(observation))
    state, action, actions = policy.get_initial_state(), np.zeros_like(acted.sample()), []
    for observation in observations:
        # Left to itself, this method forgets the clip that the sampler applies.
        clip = trainer.config["clip_actions"]
        action, state, _ = trainer.compute_single_action(
            observation,
            state,
            prev_action=action,
            policy_id=policy_id,
            explore=False,
            full_fetch=True,
            clip_action=clip,
        )
        actions.append(np.ravel(action))
    file = Path(trainer.save(str(folder)))  # A function is pickled with its file's path.
    file.write_bytes(file.read_bytes().replace(sys.prefix.encode(), b"_" * len(sys.prefix)))
    (folder / "params.json").write_text(json.dumps(config, cls=SafeFallbackEncoder))
    (folder / "params.pkl").write_bytes(pickle.dumps(config))
    leaves = [dict(tree.flatten_with_path(observation)) for observation in observations]
    episode = {"obs " + ".".join(map(str, path)): np.float32([step[path] for step in leaves]) for path in leaves[0]}
    kinds = ("continuous", "discrete") if isinstance(acted, spaces.Box) else ("discrete", "continuous")
    np.savez(f"{folder}.npz", **episode, **{kinds[0]: np.stack(actions), kinds[1]: np.zeros((8, 0))})


def main():
    refuse, here = mock.Mock(side_effect=NeverError("something tried to start Ray")), lambda *_: "127.0.0.1"
    with (
        mock.patch.multiple(ray, init=refuse, put=lambda value, **_: value, get=lambda value, **_: value),
        mock.patch("ray.worker.init", refuse),
        mock.patch("ray.node.Node.__init__", refuse),
        mock.patch("ray.util.get_node_ip_address", here),
        mock.patch("ray._private.services.node_ip_address_from_perspective", here),
        tempfile.TemporaryDirectory() as name,
    ):
        for case, arguments in CASES.items():
            (Path(name) / case).mkdir()
            record(Path(name) / case, *arguments)
        shutil.make_archive(Path(__file__).parent / "recorded" / f"ray-{ray.__version__}-tf", "zip", name)


if __name__ == "__main__":
    main()
