"""A game with one agent as a Gymnasium environment."""

from typing import Any

import gymnasium

from bridge.arrays import Array
from bridge.envs import ImageFormat
from bridge.envs.lockstep import LockstepAgents
from bridge.errors import InputError
from bridge.profile.validation import PlayerSettings


class UnityEnv(gymnasium.Env[Any, Any]):
    """Made by `bridge.envs.make`. `behavior` describes the agent as Unity has it."""

    def __init__(self, settings: PlayerSettings, *, behavior_name: str | None, images: ImageFormat) -> None:
        self._agents = LockstepAgents(settings, players=1, behavior_name=behavior_name, images=images)
        self._spaces = self._agents.spaces
        self.behavior = self._spaces.behavior
        if self._agents.count > 1:
            self.close()
            raise InputError(
                f"The game has {self._agents.count} agents of {self.behavior.name}, and a gymnasium.Env has one. Use "
                "bridge.envs.make_vector, or make_sb3 for Stable-Baselines3, in which each is a sub-environment."
            )
        self.observation_space = self._spaces.observation_space
        self.action_space = self._spaces.action_space
        self._has_ended = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Begin an episode. A seed starts the player again, since Unity takes one only when it connects."""
        super().reset(seed=seed)
        # After an episode's end, the game has begun the next one by itself.
        if seed is not None or not self._has_ended:
            self._agents.reset(seed)
        self._has_ended = False
        return self._spaces.observation(self._agents.latest.sensors, 0), self._mask_info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Play until the agent's next decision. The reward includes the group's, which `info` also gives."""
        if self._has_ended:
            raise InputError("The episode has ended. Call reset() before the next step().")
        step = self._agents.step(self._spaces.batch([action]))
        info: dict[str, Any] = {"group_reward": float(step.group_rewards[0])}
        self._has_ended = bool(step.final_observations)
        if self._has_ended:
            observation = step.final_observations[0]
        else:
            observation = self._spaces.observation(step.sensors, 0)
            info |= self._mask_info()
        return observation, float(step.rewards[0]), bool(step.terminated[0]), bool(step.truncated[0]), info

    def action_masks(self) -> Array:
        """[sum of branch sizes], true where an action is allowed. MaskablePPO calls this."""
        allowed: Array = self._agents.action_masks()[0]
        return allowed

    def close(self) -> None:
        """End the player."""
        self._agents.close()

    def _mask_info(self) -> dict[str, Any]:
        if not self.behavior.branches:
            return {}
        return {"action_mask": self._spaces.action_mask(self.action_masks())}
