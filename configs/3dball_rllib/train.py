"""Trains the demo's policy: RLlib's PPO on the simulated balancing task, in one process and without starting Ray.

    pip install -e ".[test]"
    python configs/3dball_rllib/train.py

It replaces the `checkpoint` folder beside this file.
"""

import os
import shutil
import tempfile
from pathlib import Path

os.environ.update(RAY_ENABLE_AUTO_CONNECT="0", RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")

import gymnasium
import numpy as np
import ray
from ray.rllib.algorithms.ppo import PPOConfig
from ray.tune.registry import register_env

from bridge.unity.simulated.task import ACTIONS, OBSERVATIONS, BalanceTask

ITERATIONS = 30


class Balance(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (OBSERVATIONS,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (ACTIONS,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.task = BalanceTask(agents=1, seed=int(self.np_random.integers(1 << 31)))
        return self.task.observe()[0], {}

    def step(self, action):
        outcome = self.task.step(action)
        return outcome.observations[0], float(outcome.rewards[0]), bool(outcome.fell[0]), bool(outcome.timed_out[0]), {}


def never_start(*args, **kwargs):
    raise RuntimeError("Something tried to start Ray, which this script does without.")


def main():
    # With no remote workers, RLlib uses Ray only to pass values to itself.
    ray.init = never_start
    ray.put = ray.get = lambda value, **_: value
    # By name, because a class or function in the config would be pickled with the path of this file.
    register_env("balance", lambda _: Balance())
    config = (
        PPOConfig()
        .environment("balance")
        .env_runners(num_env_runners=0, num_envs_per_env_runner=16)
        .rl_module(model_config={"fcnet_hiddens": [32, 32], "free_log_std": True})
        .training(train_batch_size_per_learner=2048, minibatch_size=256, num_epochs=8, lr=3e-3, gamma=0.95, lambda_=0.9)
        .debugging(seed=0)
    )
    algorithm = config.build_algo()
    for iteration in range(1, ITERATIONS + 1):
        reward = algorithm.train()["env_runners"]["episode_return_mean"]
        print(f"iteration {iteration}: mean reward {reward:.2f}", flush=True)
    checkpoint = Path(__file__).resolve().parent / "checkpoint"
    with tempfile.TemporaryDirectory() as folder:
        algorithm.save_to_path(folder)
        shutil.rmtree(checkpoint, ignore_errors=True)
        shutil.copytree(folder, checkpoint)
    algorithm.stop()


if __name__ == "__main__":
    main()
