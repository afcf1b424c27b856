"""Every agent of one behavior as a sub-environment of a Stable-Baselines3 `VecEnv`."""

from typing import Any

import gymnasium
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvObs, VecEnvStepReturn

from bridge.arrays import Array
from bridge.envs import ImageFormat
from bridge.envs.lockstep import LockstepAgents
from bridge.errors import UnsupportedError
from bridge.profile.validation import PlayerSettings


class UnityVecEnv(VecEnv):
    """Made by `bridge.envs.make_sb3`. `behavior` describes an agent as Unity has it."""

    def __init__(self, settings: PlayerSettings, *, players: int, behavior_name: str | None, images: ImageFormat):
        self._agents = LockstepAgents(settings, players=players, behavior_name=behavior_name, images=images)
        self._spaces = self._agents.spaces
        self.behavior = self._spaces.behavior
        if self.behavior.continuous and self.behavior.branches:
            self.close()
            raise UnsupportedError(
                f"{self.behavior.name} has both continuous and discrete actions, for which Stable-Baselines3 has no "
                "policy. Train it with RLlib, through bridge.envs.make_rllib, or give the agent one kind: a branch "
                "can become continuous actions of which the game takes the largest."
            )
        self.render_mode = None
        self._actions: Array | None = None
        super().__init__(self._agents.count, self._spaces.observation_space, self._spaces.action_space)

    def reset(self) -> VecEnvObs:
        """Begin every episode afresh. After `seed`, the players are started again with it."""
        step = self._agents.reset(self._seeds[0])
        self._reset_seeds()
        self._reset_options()
        observations: VecEnvObs = self._spaces.observation(step.sensors)
        return observations

    def step_async(self, actions: Array) -> None:
        """Keep the actions for `step_wait`."""
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        """Play until the agents' next decision. Rewards include the group's, which each info also gives."""
        step = self._agents.step(self._actions)
        infos: list[dict[str, Any]] = []
        for group_reward, truncated in zip(step.group_rewards.tolist(), step.truncated.tolist(), strict=True):
            infos.append({"group_reward": group_reward, "TimeLimit.truncated": truncated})
        for row, observation in step.final_observations.items():
            infos[row]["terminal_observation"] = observation
        return self._spaces.observation(step.sensors), step.rewards, step.terminated | step.truncated, infos

    def action_masks(self) -> Array:
        """[agents, sum of branch sizes], true where an action is allowed."""
        return self._agents.action_masks()

    def close(self) -> None:
        """End every player."""
        self._agents.close()

    def __enter__(self) -> "UnityVecEnv":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        """The one method of a sub-environment is `action_masks`, which is how MaskablePPO asks for them."""
        if method_name != "action_masks":
            raise AttributeError(f"An agent in a Unity game has no method {method_name}.")
        return list(self.action_masks()[list(self._get_indices(indices))])

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """The agents have no objects of their own, so each has this one's attributes."""
        value = getattr(self, attr_name)
        return [value for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Set an attribute, which all agents share."""
        setattr(self, attr_name, value)

    def env_is_wrapped(
        self, wrapper_class: type[gymnasium.Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> list[bool]:
        """No agent is. Use SB3's `Vec` wrappers, such as VecMonitor and VecNormalize."""
        return [False for _ in self._get_indices(indices)]
