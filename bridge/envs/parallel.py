"""All behaviors and teams of a game as a PettingZoo parallel environment."""

import copy
import time
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gymnasium import Space
from pettingzoo import ParallelEnv

from bridge.behavior import Behavior
from bridge.envs import ImageFormat
from bridge.envs.running import AgentKey, PlayerActions, RunningPlayer, idle_actions
from bridge.envs.spaces import BehaviorSpaces, check_image_format
from bridge.errors import InputError
from bridge.profile.validation import PlayerSettings


class NewObservations(dict[str, Any]):
    """Holds the observations of the agents that decide or end on this step, so a trainer sees no step that was not.

    PettingZoo's loops look up every live agent. One that is waiting for its turn gives its latest observation.
    """

    def __init__(self) -> None:
        super().__init__()
        self.waiting: dict[str, Any] = {}

    def __missing__(self, agent: str) -> Any:
        return self.waiting[agent]


@dataclass
class ParallelStep:
    """What `step` returns, by agent."""

    observations: NewObservations = field(default_factory=NewObservations)
    rewards: dict[str, float] = field(default_factory=dict)
    terminated: dict[str, bool] = field(default_factory=dict)
    truncated: dict[str, bool] = field(default_factory=dict)
    infos: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add(self, agent: str, own_reward: float = 0.0, group_reward: float = 0.0, *, deciding: bool) -> None:
        """Enter an agent as one whose episode goes on."""
        self.rewards[agent] = own_reward + group_reward
        self.terminated[agent] = self.truncated[agent] = False
        self.infos[agent] = {"deciding": deciding, "group_reward": group_reward}


class UnityParallelEnv(ParallelEnv[str, Any, Any]):  # type: ignore[misc]
    """Made by `bridge.envs.make_parallel`. An agent's name is its behavior, team and a number: `Striker?team=0_1`.

    A name stands for one episode of one of Unity's agents, since PettingZoo lets no agent come back. The environment's
    own episode is over when all of those are. An agent that Unity restarts before then takes a spare name if
    `possible_agents` is fixed and has one, and otherwise sits out, with idle actions.
    """

    def __init__(self, settings: PlayerSettings, *, max_agents: int | None, survey_steps: int, images: ImageFormat):
        check_image_format(images)
        if max_agents is not None and max_agents < 1:
            raise InputError(f"`max_agents` is {max_agents}. It should be 1 or more, or None.")
        if survey_steps < 0:
            raise InputError(f"`survey_steps` is {survey_steps}. It should be 0 or more.")
        self.metadata = {"name": "unity", "render_modes": []}
        self.render_mode = None
        self.agents: list[str] = []
        self.possible_agents: list[str] = []
        self.observation_spaces: dict[str, Space[Any]] = {}
        self.action_spaces: dict[str, Space[Any]] = {}
        self._images = images
        self._spaces: dict[str, BehaviorSpaces] = {}
        self._limits: dict[str, int] | None = None  # How many names each behavior has, if that is fixed.
        self._names: dict[AgentKey, str] = {}  # Of the live agents.
        self._names_used: Counter[str] = Counter()
        self._ended: set[AgentKey] = set()
        self._sitting_out: set[AgentKey] = set()
        self._latest_observations: dict[str, Any] = {}
        self._latest_masks: dict[str, Any] = {}
        self._can_play_on = False
        self._warned_of_idling = False

        self._player = RunningPlayer(settings)
        with self._player.ending_on_error():
            if max_agents is None and not survey_steps:
                self._begin()
            else:
                self._fix_possible_agents(max_agents or 1, survey_steps)

    @property
    def behaviors(self) -> dict[str, Behavior]:
        """Each behavior that has been seen, as Unity has it, by its name and team."""
        return {name: spaces.behavior for name, spaces in self._spaces.items()}

    def observation_space(self, agent: str) -> Space[Any]:
        """The observation space of one of `possible_agents`."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space[Any]:
        """The action space of one of `possible_agents`."""
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        """Begin an episode. A seed starts the player again, since Unity takes one only when it connects."""
        if seed is not None or not self._can_play_on:
            self._player.reset(seed)
        step = self._begin()
        return step.observations, step.infos

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, float], dict[str, bool], dict[str, bool], dict[str, dict[str, Any]]]:
        """Play until some agent decides or ends. An action for an agent that is not deciding is ignored.

        Rewards include the group's. With no agent left, this begins the next episode, as RLlib's wrapper expects.
        """
        self._player.require_reset()
        if self.agents:
            step = self._play(actions)
        else:
            if not self._can_play_on:
                self._player.reset(None)
            step = self._begin()
        return step.observations, step.rewards, step.terminated, step.truncated, step.infos

    def render(self) -> None:
        """There is nothing to draw here. To watch the game, make it with `graphics=True`."""

    def close(self) -> None:
        """End the player."""
        self._can_play_on = False
        self._player.close()

    def __enter__(self) -> "UnityParallelEnv":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _fix_possible_agents(self, at_least: int, survey_steps: int) -> None:
        """Give each behavior as many names as it ever has agents at one time, in a game with idle actions."""
        self._wait_for_decision()
        present: set[AgentKey] = set()
        most: Counter[str] = Counter()
        for number in range(survey_steps + 1):
            if number:
                self._player.send({})
                self._player.receive()
            for behavior, report in self._player.reports.items():
                present -= {(behavior, agent_id) for agent_id in report.ended.agent_ids}
                present |= {(behavior, agent_id) for agent_id in report.deciding.agent_ids}
                if report.deciding.agent_ids:
                    self._spaces_of(behavior)
            most |= Counter(behavior for behavior, _ in present)
        self._limits = {behavior: max(count, at_least) for behavior, count in sorted(most.items())}
        for behavior, count in self._limits.items():
            for number in range(count):
                self._possible_agent(behavior, number)
        if survey_steps:
            self._player.mark_as_played()

    def _begin(self) -> ParallelStep:
        """Begin an episode of ours with the agents that decide first."""
        self._wait_for_decision()
        self._names.clear()
        self._names_used.clear()
        self._ended.clear()
        self._sitting_out.clear()
        self._latest_observations.clear()
        self._latest_masks.clear()
        self._can_play_on = False
        step = ParallelStep()
        with self._player.ending_on_error():
            self._read_decisions(step)
        self.agents = list(self._names.values())
        return step

    def _wait_for_decision(self) -> None:
        started = time.monotonic()
        while not any(report.deciding.agent_ids for report in self._player.reports.values()):
            self._player.check_wait(started, "its agents")
            self._player.send({})
            self._player.receive()

    def _play(self, actions: Mapping[str, Any]) -> ParallelStep:
        step = ParallelStep()
        self._player.send(self._player_actions(actions))
        started = time.monotonic()
        with self._player.ending_on_error():
            while True:
                self._player.receive()
                self._read_endings(step)
                if self._names:  # Otherwise our episode is over, and whoever decides now belongs to the next.
                    self._read_decisions(step)
                if step.observations:
                    break
                self._player.check_wait(started, ", ".join(self.agents))
                self._player.send({})

        self.agents = list(self._names.values())
        for agent in self.agents:
            if agent not in step.observations:
                step.add(agent, deciding=False)
                step.observations.waiting[agent] = self._latest_observations[agent]
                if agent in self._latest_masks:
                    step.infos[agent]["action_mask"] = self._latest_masks[agent]
        # If every agent of the game is between two episodes, it needs no reset.
        self._can_play_on = not self._names and not self._sitting_out
        return step

    def _player_actions(self, actions: Mapping[str, Any]) -> PlayerActions:
        result = {}
        for behavior, report in self._player.reports.items():
            rows, own_actions = [], []
            for row, agent_id in enumerate(report.deciding.agent_ids):
                agent = self._names.get((behavior, agent_id))
                if agent is None:
                    continue
                if agent not in actions:
                    raise InputError(f"{agent} asks for a decision, but `actions` has none for it. Give it one.")
                rows.append(row)
                own_actions.append(actions[agent])
            if not rows:
                continue
            spaces = self._spaces[behavior]
            masks = None if report.masks is None else report.masks[rows]
            continuous, discrete = idle_actions(spaces.behavior, report)
            continuous[rows], discrete[rows] = spaces.split_actions(spaces.batch(own_actions), len(rows), masks)
            result[behavior] = continuous, discrete
        return result

    def _read_endings(self, step: ParallelStep) -> None:
        for behavior, report in self._player.reports.items():
            sensors = None
            for row, agent_id in enumerate(report.ended.agent_ids):
                key = (behavior, agent_id)
                self._sitting_out.discard(key)
                agent = self._names.pop(key, None)
                if agent is None:
                    continue
                self._ended.add(key)
                spaces = self._spaces[behavior]
                if sensors is None:
                    sensors = spaces.convert_sensors(report.final_observations)
                step.observations[agent] = spaces.observation(sensors, row)
                step.add(agent, report.ended.own[row], report.ended.group[row], deciding=False)
                step.truncated[agent] = report.interrupted[row]
                step.terminated[agent] = not report.interrupted[row]
                del self._latest_observations[agent]

    def _read_decisions(self, step: ParallelStep) -> None:
        for behavior, report in self._player.reports.items():
            agent_ids = report.deciding.agent_ids
            if not agent_ids:
                continue
            spaces = self._spaces_of(behavior)
            sensors = spaces.convert_sensors(report.observations)
            # By id, since Unity's own order may differ from one episode to the next.
            for row in sorted(range(len(agent_ids)), key=agent_ids.__getitem__):
                key = (behavior, agent_ids[row])
                if key in self._names:
                    agent = self._names[key]
                    step.add(agent, report.deciding.own[row], report.deciding.group[row], deciding=True)
                elif self._may_join(key):
                    agent = self._possible_agent(behavior, self._names_used[behavior])
                    self._names[key] = agent
                    self._names_used[behavior] += 1
                    # As in Unity's trainer, a reward before an episode's first action belongs to no step.
                    step.add(agent, deciding=True)
                else:
                    self._sit_out(key)
                    continue
                self._latest_observations[agent] = spaces.observation(sensors, row)
                step.observations[agent] = self._latest_observations[agent]
                if report.masks is not None:
                    self._latest_masks[agent] = spaces.action_mask(report.masks[row])
                    step.infos[agent]["action_mask"] = self._latest_masks[agent]

    def _sit_out(self, key: AgentKey) -> None:
        """Leave an agent idle. Among other teams or behaviors, that changes the game which they learn."""
        self._sitting_out.add(key)
        if len(self._spaces) > 1 and not self._warned_of_idling:
            self._warned_of_idling = True
            message = (
                f"An agent of {key[0]} began an episode while others were still playing, and idles until the next "
                "reset. If the others can see or meet it, raise `max_agents`, so that it plays on under a new name."
            )
            warnings.warn(message=message, stacklevel=5)

    def _may_join(self, key: AgentKey) -> bool:
        if self._limits is None:
            return key not in self._ended
        behavior = key[0]
        return self._names_used[behavior] < self._limits[behavior]

    def _possible_agent(self, behavior: str, number: int) -> str:
        """The name of one of a behavior's agents. A new one is added to `possible_agents`."""
        agent = f"{behavior}_{number}"
        if agent not in self.action_spaces:
            self.possible_agents.append(agent)
            self.observation_spaces[agent] = self._spaces[behavior].observation_space
            # A copy, so that each can be seeded by itself.
            self.action_spaces[agent] = copy.deepcopy(self._spaces[behavior].action_space)
        return agent

    def _spaces_of(self, behavior: str) -> BehaviorSpaces:
        if behavior not in self._spaces:
            if self._limits is not None:
                raise InputError(
                    f"{behavior} first appeared after `possible_agents` was fixed. Raise `survey_steps`, so that it "
                    "is seen in time."
                )
            self._spaces[behavior] = self._player.spaces_of(behavior, self._images)
        return self._spaces[behavior]
