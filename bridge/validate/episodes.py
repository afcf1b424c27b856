"""Rewards, added up into episodes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bridge.unity.player.reports import Report


@dataclass(slots=True)
class Episode:
    counted: bool
    own: float = 0.0
    group: float = 0.0
    decisions: int = 0
    interrupted: bool = False

    @property
    def reward(self) -> float:
        return self.own + self.group


class EpisodeLog:
    """Scores the first `wanted` episodes of one behavior to start.

    Agents play side by side, so the first to end would be the shortest, which are usually the worst or the best.
    Later episodes are kept as `spare`, in case some of the first never end.
    """

    def __init__(self, wanted: int) -> None:
        self.wanted = wanted
        self.finished: list[Episode] = []
        self.spare: list[Episode] = []
        self._running: dict[int, Episode] = {}
        self._started = 0

    @property
    def missing(self) -> int:
        return self.wanted - len(self.finished)

    def record(self, report: "Report") -> None:
        running, ended, deciding = self._running, report.ended, report.deciding
        for agent, own, group, cut in zip(ended.agent_ids, ended.own, ended.group, report.interrupted, strict=True):
            # An agent that was removed before its first decision had no episode.
            if episode := running.pop(agent, None):
                episode.own += own
                episode.group += group
                episode.interrupted = cut
                kept = self.finished if episode.counted else self.spare
                if len(kept) < self.wanted:
                    kept.append(episode)
        for agent, own, group in zip(deciding.agent_ids, deciding.own, deciding.group, strict=True):
            if (episode := running.get(agent)) is None:
                episode = running[agent] = Episode(counted=self._started < self.wanted)
                self._started += 1
            episode.own += own
            episode.group += group
            episode.decisions += 1

    def use_spares(self) -> int:
        """Let later episodes stand in for those that have not ended, and say how many did."""
        taken, self.spare = self.spare[: self.missing], []
        self.finished += taken
        return len(taken)
