"""Rewards, added up into episodes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bridge.unity.player.reports import StepReport


@dataclass(slots=True)
class EpisodeScore:
    """One episode of one agent. `counted` says that it is among the first to start, which are the ones scored."""

    counted: bool = True
    own_reward: float = 0.0
    group_reward: float = 0.0
    decisions: int = 0
    interrupted: bool = False

    @property
    def reward(self) -> float:
        return self.own_reward + self.group_reward


class EpisodeLog:
    """Scores the first `wanted` episodes of one behavior to start.

    Agents play side by side, so the first to end would be the shortest, which are usually the worst or the best.
    Later episodes are kept as `spare`, in case some of the first never end. `replaced` counts the spares used.
    `decides_late` says that an agent has ended an episode on one step, and made its next decision only on a later one.
    """

    def __init__(self, wanted: int) -> None:
        self.wanted = wanted
        self.finished: list[EpisodeScore] = []
        self.spare: list[EpisodeScore] = []
        self.replaced = 0
        self.decides_late = False
        self._ended_without_deciding: set[int] = set()
        self._running: dict[int, EpisodeScore] = {}
        self._started = 0

    @property
    def missing(self) -> int:
        return self.wanted - len(self.finished)

    def record(self, report: "StepReport") -> None:
        """Add one step's rewards. An agent that both ends and decides on it has ended first."""
        ended, deciding = report.ended, report.deciding
        if not self.decides_late:
            self.decides_late = not self._ended_without_deciding.isdisjoint(deciding.agent_ids)
            if ended.agent_ids:
                self._ended_without_deciding.update(set(ended.agent_ids) - set(deciding.agent_ids))
        for row, agent in enumerate(ended.agent_ids):
            episode = self._running.pop(agent, None)
            if episode is None:  # An agent that was removed before its first decision had no episode.
                continue
            episode.own_reward += ended.own[row]
            episode.group_reward += ended.group[row]
            episode.interrupted = report.interrupted[row]
            self.add(episode)
        for agent, own, group in zip(deciding.agent_ids, deciding.own, deciding.group, strict=True):
            if agent not in self._running:
                self._running[agent] = EpisodeScore(counted=self._started < self.wanted)
                self._started += 1
            episode = self._running[agent]
            episode.own_reward += own
            episode.group_reward += group
            episode.decisions += 1

    def add(self, episode: EpisodeScore) -> None:
        """Keep an episode that has ended."""
        kept = self.finished if episode.counted else self.spare
        if len(kept) < self.wanted:
            kept.append(episode)

    def use_spares(self) -> None:
        """Let later episodes stand in for those that have not ended."""
        taken = self.spare[: self.missing]
        self.finished += taken
        self.replaced += len(taken)
        self.spare = []
