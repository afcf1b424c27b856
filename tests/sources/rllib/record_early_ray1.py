"""As record.py, for Ray 1.2 (Python 3.8, gym 0.17, torch 1.7, tensorflow 2.4), once for `torch`, `tf` and `tf2`."""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import gym
import numpy as np
import ray
from ray.rllib.agents.registry import get_agent_class
from ray.tune.logger import NoopLogger

STEPS = 8
BOUNDED = gym.spaces.Box(np.float32([-1, 0.5]), np.float32([3, 0.75]))
SMALL = {"fcnet_hiddens": [7, 6]}
SAC = ("SAC", BOUNDED, {"policy_model": {"fcnet_hiddens": [7, 6, 5]}, "Q_model": SMALL, "buffer_size": 10})
DQN = ("DQN", gym.spaces.Discrete(6), {"model": SMALL, "hiddens": [5], "buffer_size": 10})
PPO = ("PPO", BOUNDED, {"model": {"fcnet_hiddens": [7, 6, 5], "fcnet_activation": "relu"}, "simple_optimizer": True})
SWISH = ("PPO", BOUNDED, {"model": {**SMALL, "fcnet_activation": "swish"}, "normalize_actions": True})
CASES = {"torch": {"sac": SAC, "swish": SWISH}, "tf": {"ppo": PPO, "sac": SAC, "dqn": DQN}, "tf2": {"ppo": PPO}}


class Replay(gym.Env):
    """Shows the same observations in every episode, and keeps the actions of the first."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,))
    observations = np.random.default_rng(0).standard_normal((STEPS + 1, 4)).astype(np.float32)

    def __init__(self, _):
        self.steps = 0

    def reset(self):
        self.steps = 0
        return self.observations[0]

    def step(self, action):
        self.steps += 1
        Replay.actions.append(np.ravel(action))
        return self.observations[self.steps], 0.0, self.steps == STEPS, {}


class NeverError(BaseException):
    """Not an Exception, so that nothing in Ray can catch it and carry on."""


def record(folder, framework, algorithm, acted, config):
    Replay.action_space, Replay.actions = acted, []
    config = {**config, "framework": framework}
    settings = {"num_workers": 0, "explore": False, "rollout_fragment_length": STEPS, "env": "replay"}
    with mock.patch("ray.rllib.agents.trainer._global_registry", **{"get.return_value": Replay}):
        trainer = get_agent_class(algorithm)({**config, **settings}, None, lambda _: NoopLogger({}, str(folder)))
    policy, random = trainer.get_policy(), np.random.default_rng(0)
    weights = policy.get_weights()
    if isinstance(weights, list):
        policy.set_weights([random.normal(0, 0.7, np.shape(value)).astype(np.float32) for value in weights])
    else:
        policy.set_weights({key: random.normal(0, 0.7, np.shape(value)) for key, value in weights.items()})
    trainer.workers.local_worker().sample()
    trainer.save(str(folder))
    (folder / "params.json").write_text(json.dumps(config))
    kinds = ("continuous", "discrete") if acted is BOUNDED else ("discrete", "continuous")
    actions = {kinds[0]: np.stack(Replay.actions[:STEPS]), kinds[1]: np.zeros((STEPS, 0))}
    np.savez(f"{folder}.npz", **{"obs ": Replay.observations[:STEPS]}, **actions)


def main(framework):
    refuse = mock.Mock(side_effect=NeverError("something tried to start Ray"))
    patches = (
        mock.patch.multiple(ray, init=refuse, put=lambda value, **_: value, get=lambda value, **_: value),
        mock.patch("ray.worker.init", refuse),
        mock.patch("ray.node.Node.__init__", refuse),
        mock.patch.object(ray.services, "get_node_ip_address", lambda *_: "127.0.0.1"),
    )
    for patch in patches:
        patch.start()
    with tempfile.TemporaryDirectory() as name:
        for case, arguments in CASES[framework].items():
            (Path(name) / case).mkdir()
            record(Path(name) / case, framework, *arguments)
        shutil.make_archive(Path(__file__).parent / "recorded" / f"ray-{ray.__version__}-{framework}", "zip", name)


if __name__ == "__main__":
    main(sys.argv[1])
