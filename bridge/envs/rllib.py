"""The parallel environment as RLlib's `MultiAgentEnv`."""

from typing import TYPE_CHECKING, Any

from ray.rllib.env.multi_agent_env import MultiAgentEnv

if TYPE_CHECKING:
    from bridge.envs.parallel import UnityParallelEnv


class UnityMultiAgentEnv(MultiAgentEnv):
    """Made by `bridge.envs.make_rllib`. `game` is the parallel environment, whose `possible_agents` are fixed."""

    def __init__(self, game: "UnityParallelEnv") -> None:
        self.game = game
        self.possible_agents = list(game.possible_agents)
        self.agents = list(game.possible_agents)
        self.observation_spaces = {agent: game.observation_space(agent) for agent in game.possible_agents}
        self.action_spaces = {agent: game.action_space(agent) for agent in game.possible_agents}
        super().__init__()  # type: ignore[no-untyped-call]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        """Begin an episode."""
        observations, infos = self.game.reset(seed, options)
        self.agents = list(infos)
        return dict(observations), infos

    def step(self, action_dict: Any) -> tuple[Any, Any, Any, Any, Any]:
        """Play until some agent decides or ends. RLlib asks for actions only from those that have an observation."""
        observations, rewards, terminated, truncated, infos = self.game.step(action_dict)
        self.agents = list(infos)  # For RLlib, an agent is still there on its last step.
        is_over = not self.game.agents
        # RLlib marks every agent as it marks `__all__`, and does not bootstrap one that is terminated.
        truncated["__all__"] = is_over and any(truncated.values())
        terminated["__all__"] = is_over and not truncated["__all__"]
        return dict(observations), rewards, terminated, truncated, infos

    def close(self) -> None:
        """End the player."""
        self.game.close()
