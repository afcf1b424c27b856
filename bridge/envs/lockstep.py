"""The agents of one behavior, in one player or several, as the rows of a batch.

This is all that the single and the vector environments do. It needs agents that decide together. An episode may end
between two decisions, and an agent that ends may be replaced by another, as long as that one decides with the rest.
"""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bridge.arrays import Array
from bridge.behavior import without_team
from bridge.envs import ImageFormat
from bridge.envs.running import AgentKey, RunningPlayer
from bridge.envs.spaces import BehaviorSpaces, check_image_format
from bridge.errors import InputError, UnsupportedError
from bridge.profile.validation import PlayerSettings

_USE_PARALLEL = "Use bridge.envs.make_parallel, in which agents come, go and decide at their own times."


@dataclass
class BatchStep:
    """One decision of every agent, a row each. For an agent that ended, `sensors` and `masks` begin its next episode.

    `rewards` include `group_rewards`. `final_observations` holds the last observation of each row that ended.
    """

    sensors: list[Array]
    masks: Array | None
    rewards: Array
    group_rewards: Array
    terminated: Array
    truncated: Array
    final_observations: dict[int, Any] = field(default_factory=dict)


class LockstepAgents:
    """`count` agents, with the `spaces` of one. `latest` is the outcome of the last `reset` or `step`."""

    def __init__(self, settings: PlayerSettings, *, players: int, behavior_name: str | None, images: ImageFormat):
        check_image_format(images)
        if not isinstance(players, int) or players < 1:
            raise InputError(f"`players` is {players!r}. It should be a whole number, 1 or more.")
        if players > 1 and settings.editor:
            raise InputError("The Editor is one player. For several `players`, give a build.")
        self._groups: list[_PlayerRows] = []
        self.count = 0
        with self.closing_on_error():
            for index in range(players):
                changes = {"seed": settings.seed + index}
                if settings.port:
                    changes["port"] = settings.port + index
                group = _PlayerRows(RunningPlayer(settings.model_copy(update=changes)), behavior_name, self.count)
                self._groups.append(group)
                group.begin()
                self.count += len(group.rows)
            self.spaces = self._common_spaces(images)
            self.latest = self._first_step()

    def reset(self, seed: int | None) -> BatchStep:
        """Begin every episode afresh. Player i gets the seed `seed + i`."""
        with self.closing_on_error():
            for index, group in enumerate(self._groups):
                if group.player.reset(None if seed is None else seed + index):
                    group.begin()
            self.latest = self._first_step()
        return self.latest

    def step(self, actions: Any) -> BatchStep:
        """Apply a batch of actions, and play on until every agent asks for its next decision."""
        for group in self._groups:
            group.player.require_reset()
        continuous, discrete = self.spaces.split_actions(actions, self.count, self.latest.masks)
        step = self._empty_step()
        with self.closing_on_error():
            # Every player is sent its actions before any is waited for, so that they work side by side.
            for group in self._groups:
                group.send(continuous, discrete)
            started = time.monotonic()
            waiting = self._groups
            while waiting:
                waiting = [group for group in waiting if not group.receive(step, self.spaces)]
                for group in waiting:
                    group.play_on(started)
        step.sensors = self.spaces.convert_sensors(step.sensors)
        self.latest = step
        return step

    def action_masks(self) -> Array:
        """[agents, sum of branch sizes], true where an action is allowed."""
        if self.latest.masks is None:
            raise InputError(f"{self.spaces.behavior.name} has no discrete actions, and so no masks.")
        return self.latest.masks.copy()

    def close(self) -> None:
        """End every player."""
        with contextlib.ExitStack() as stack:
            for group in self._groups:
                stack.callback(group.player.close)

    @contextlib.contextmanager
    def closing_on_error(self) -> Iterator[None]:
        """End every player if the block fails."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def _common_spaces(self, images: ImageFormat) -> BehaviorSpaces:
        first = self._groups[0]
        first_behavior, _ = min(first.rows)
        spaces = first.player.spaces_of(first_behavior, images)
        for group in self._groups:
            for name in {name for name, _ in group.rows}:
                other = group.player.behaviors[name]
                if not other.fits(spaces.behavior):
                    raise UnsupportedError(
                        f"{spaces.behavior.name} has {spaces.behavior}, but {name} has {other}. Choose one with "
                        "`behavior_name`, or train both through bridge.envs.make_parallel."
                    )
        return spaces

    def _first_step(self) -> BatchStep:
        step = self._empty_step()
        for group in self._groups:
            group.read_decisions(step)
        step.sensors = self.spaces.convert_sensors(step.sensors)
        step.rewards[:] = 0
        step.group_rewards[:] = 0
        return step

    def _empty_step(self) -> BatchStep:
        behavior = self.spaces.behavior
        masks = None
        if behavior.branches:
            masks = np.ones((self.count, sum(behavior.branches)), bool)
        return BatchStep(
            sensors=[np.empty((self.count, *sensor.shape), np.float32) for sensor in behavior.sensors],
            masks=masks,
            rewards=np.zeros(self.count, np.float32),
            group_rewards=np.zeros(self.count, np.float32),
            terminated=np.zeros(self.count, bool),
            truncated=np.zeros(self.count, bool),
        )


class _PlayerRows:
    """One player's part of the batch. `rows` gives each agent's row, since Unity reports agents in any order."""

    def __init__(self, player: RunningPlayer, behavior_name: str | None, first_row: int) -> None:
        self.player = player
        self.rows: dict[AgentKey, int] = {}
        self._first_row = first_row
        self._is_named = behavior_name is not None
        self._behavior_name = behavior_name
        self._deciding_rows: dict[str, Array] = {}

    def begin(self) -> None:
        """After a reset: wait for the first decision, and give each agent in it a row."""
        started = time.monotonic()
        while not self._deciding():
            self.play_on(started)
            self.player.receive()
        agents = sorted(self._deciding())
        if self.rows and len(agents) != len(self.rows):
            raise UnsupportedError(
                f"The game began with {len(self.rows)} agents, and has {len(agents)} after a reset. {_USE_PARALLEL}"
            )
        self.rows = {agent: self._first_row + index for index, agent in enumerate(agents)}

    def send(self, continuous: Array, discrete: Array) -> None:
        """Send this player's rows of the actions."""
        self.player.send({name: (continuous[rows], discrete[rows]) for name, rows in self._deciding_rows.items()})

    def play_on(self, started: float) -> None:
        """Begin a step of the game in which none of our agents acts."""
        advice = " If agents that have ended start again only when the game is reset, use bridge.envs.make_parallel."
        self.player.check_wait(started, f"the agents of {self._behavior_name or 'its behavior'}", advice)
        self.player.send({})

    def receive(self, step: BatchStep, spaces: BehaviorSpaces) -> bool:
        """Wait for the player, and add what it says to `step`. Returns whether the agents ask for a decision."""
        self.player.receive()
        self._read_endings(step, spaces)
        deciding = self._deciding()
        if not deciding:
            return False
        if self.rows.keys() != deciding:
            self._replace_agents(deciding, step)
        self.read_decisions(step)
        return True

    def read_decisions(self, step: BatchStep) -> None:
        """Put what the deciding agents observe, and have earned, into their rows."""
        self._deciding_rows = {}
        for name in self._reporting():
            report = self.player.reports[name]
            if not report.deciding.agent_ids:
                continue
            rows = np.array([self.rows[name, agent_id] for agent_id in report.deciding.agent_ids])
            self._deciding_rows[name] = rows
            for batch, values in zip(step.sensors, report.observations, strict=True):
                batch[rows] = values
            if step.masks is not None and report.masks is not None:
                step.masks[rows] = report.masks
            for row, own, group in zip(rows.tolist(), report.deciding.own, report.deciding.group, strict=True):
                # As in Unity's trainer, a reward before an episode's first action belongs to no step.
                if row not in step.final_observations:
                    step.rewards[row] = own + group
                    step.group_rewards[row] = group

    def _read_endings(self, step: BatchStep, spaces: BehaviorSpaces) -> None:
        for name in self._reporting():
            report = self.player.reports[name]
            if not report.ended.agent_ids:
                continue
            sensors = spaces.convert_sensors(report.final_observations)
            for index, agent_id in enumerate(report.ended.agent_ids):
                row = self.rows.get((name, agent_id))
                if row is None or row in step.final_observations:  # An episode in which the agent never acted.
                    continue
                step.final_observations[row] = spaces.observation(sensors, index)
                step.rewards[row] = report.ended.own[index] + report.ended.group[index]
                step.group_rewards[row] = report.ended.group[index]
                step.truncated[row] = report.interrupted[index]
                step.terminated[row] = not report.interrupted[index]

    def _replace_agents(self, deciding: set[AgentKey], step: BatchStep) -> None:
        """Give the rows of agents that have ended to new ones. Unity gives an agent a new id when it is re-enabled."""
        absent = sorted(self.rows.keys() - deciding)
        new = sorted(deciding - self.rows.keys())
        all_ended = all(self.rows[agent] in step.final_observations for agent in absent)
        if len(absent) != len(new) or not all_ended:
            advice = _USE_PARALLEL
            if not new and all(self.rows[agent] in step.final_observations for agent in deciding):
                advice += (
                    " Those that did ask had just begun an episode. If Decide On Episode Begin, or RequestDecision() "
                    "in OnEpisodeBegin, is the cause, you can instead turn that off while training."
                )
            raise UnsupportedError(
                f"The agents of {self._behavior_name} do not decide together: on this step, {len(absent)} of the "
                f"{len(self.rows)} that were playing asked for no decision, and {len(new)} others did. Here every "
                f"agent must decide on every step, and none is made up. {advice}"
            )
        for old_agent, new_agent in zip(absent, new, strict=True):
            self.rows[new_agent] = self.rows.pop(old_agent)

    def _deciding(self) -> set[AgentKey]:
        agents = set()
        for name in self._reporting():
            for agent_id in self.player.reports[name].deciding.agent_ids:
                agents.add((name, agent_id))
        return agents

    def _reporting(self) -> list[str]:
        """The full names, one for each team, under which our behavior has reported on the latest step."""
        names = []
        for name in self.player.reports:
            if self._behavior_name is None:
                self._behavior_name = without_team(name)
            if self._behavior_name in (name, without_team(name)):
                names.append(name)
            elif not self._is_named:
                raise InputError(
                    f"The game has several behaviors: {', '.join(sorted(self.player.behaviors))}. Train them all "
                    "through bridge.envs.make_parallel, or choose one with `behavior_name`; the others then idle."
                )
        return names
