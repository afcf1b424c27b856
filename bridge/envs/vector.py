"""Every agent of one behavior as a sub-environment of a Gymnasium vector environment."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from bridge.arrays import Array
from bridge.envs import ImageFormat
from bridge.envs.lockstep import BatchStep, LockstepAgents
from bridge.errors import UnsupportedError
from bridge.profile.validation import PlayerSettings


class UnityVectorEnv(VectorEnv[Any, Any, Array]):
    """Made by `bridge.envs.make_vector`. `behavior` describes an agent as Unity has it.

    Unity begins an agent's next episode at once, which is Gymnasium's same-step autoreset: the step that ends an
    episode returns the first observation of the next, and has the last one in `info["final_obs"]`.
    """

    autoreset_mode = AutoresetMode.SAME_STEP

    def __init__(self, settings: PlayerSettings, *, players: int, behavior_name: str | None, images: ImageFormat):
        self.closed = True  # Gymnasium closes an environment that is dropped, even if it could not be made.
        self._agents = LockstepAgents(settings, players=players, behavior_name=behavior_name, images=images)
        self.closed = False
        self._spaces = self._agents.spaces
        self.behavior = self._spaces.behavior
        self.metadata = {"autoreset_mode": self.autoreset_mode}
        self.num_envs = self._agents.count
        self.single_observation_space = self._spaces.observation_space
        self.single_action_space = self._spaces.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Begin every episode afresh. A seed starts the players again, with `seed`, `seed + 1` and so on."""
        if options and not np.all(options.get("reset_mask", True)):
            raise UnsupportedError("ML-Agents can only reset a whole game, so `reset_mask` cannot be followed.")
        if isinstance(seed, list | tuple):  # One for each sub-environment, but a game has one generator.
            seed = seed[0]
        super().reset(seed=seed)
        step = self._agents.reset(seed)
        return self._spaces.observation(step.sensors), self._info(step)

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        """Play until the agents' next decision. Rewards include the group's, which `info` also gives."""
        step = self._agents.step(actions)
        info = self._info(step)
        for row, observation in step.final_observations.items():
            final_info = {"group_reward": step.group_rewards[row]}
            info = self._add_info(info, {"final_obs": observation, "final_info": final_info}, row)
        return self._spaces.observation(step.sensors), step.rewards, step.terminated, step.truncated, info

    def action_masks(self) -> Array:
        """[agents, sum of branch sizes], true where an action is allowed."""
        return self._agents.action_masks()

    def close_extras(self, **kwargs: Any) -> None:
        """End every player."""
        self._agents.close()

    def __enter__(self) -> "UnityVectorEnv":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _info(self, step: BatchStep) -> dict[str, Any]:
        # Beside each key, Gymnasium has one with an underscore that says which sub-environments have a value.
        info = {"group_reward": step.group_rewards, "_group_reward": np.ones(self.num_envs, bool)}
        if step.masks is not None:
            info["action_mask"] = step.masks.astype(np.int8)
            info["_action_mask"] = np.ones(self.num_envs, bool)
        return info
