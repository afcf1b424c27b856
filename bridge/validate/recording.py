"""A demo as the decisions that an agent made and the episodes that it played.

ML-Agents writes a record when an agent asks for a decision, and another when its episode ends. A record is written
before its decision is made, so the action that answers it is in the next one. Steps on which an action is only
repeated leave no record.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from bridge.arrays import Array
from bridge.behavior import Behavior
from bridge.runner import Actions
from bridge.unity.demonstration import Demonstration, DemoRecord
from bridge.validate.episodes import EpisodeScore


@dataclass(frozen=True, slots=True, eq=False)
class RecordedDecision:
    """One decision, as a batch of one agent. From 1, `number` counts in the demo and `step` in the episode."""

    demo: Demonstration
    record: int
    number: int
    step: int
    blocked: Array | None
    actions: Actions

    def observations(self) -> list[Array]:
        """[1, *shape] for each sensor. They are decoded on each call, since images would fill memory."""
        return [values[None] for values in self.demo.observations_at(self.record)]

    def masks(self) -> Array | None:
        """[1, sum of branches], with 1 for an allowed action, as a model takes it."""
        if self.blocked is None:
            return None
        return 1 - self.blocked.astype(np.float32)


@dataclass(eq=False)
class RecordedEpisode:
    """`decisions` are those whose action was recorded.

    `follows_end` says that the same agent had ended an episode before, so ML-Agents may have left it some memory.
    `whole_start` is False if the recording began in the middle of this episode, and None if that cannot be told.
    """

    number: int
    follows_end: bool
    whole_start: bool | None
    decisions: list[RecordedDecision] = dataclasses.field(default_factory=list)
    score: EpisodeScore = dataclasses.field(default_factory=EpisodeScore)
    ended: bool = False

    @property
    def is_whole(self) -> bool:
        """Whether all its rewards are known. An end that comes before any decision is no episode."""
        return self.ended and self.whole_start is not False and self.score.decisions > 0


def read_episodes(demo: Demonstration, behavior: Behavior, *, from_start: bool = False) -> list[RecordedEpisode]:
    """The episodes in a demo, in order. `from_start` says that recording is known to have begun with the agent."""
    episodes: list[RecordedEpisode] = []
    previous: DemoRecord | None = None
    number = 0
    first_rewards = []
    for index, record in enumerate(demo.records(behavior)):
        if previous is None:
            whole_start = True if from_start else _is_start(record)
            episodes.append(RecordedEpisode(1, follows_end=False, whole_start=whole_start))
        elif previous.done or previous.agent_id != record.agent_id:
            follows_end = previous.agent_id == record.agent_id
            episodes.append(RecordedEpisode(len(episodes) + 1, follows_end=follows_end, whole_start=True))
        else:
            number += 1
            decisions = episodes[-1].decisions
            actions = Actions(record.continuous[None], record.discrete[None])
            blocked = None if previous.blocked is None else previous.blocked[None]
            decisions.append(RecordedDecision(demo, index - 1, number, len(decisions) + 1, blocked, actions))

        score = episodes[-1].score
        if not score.decisions and not record.done:
            first_rewards.append(record.reward + record.group_reward)
        score.own_reward += record.reward
        score.group_reward += record.group_reward
        if record.done:
            episodes[-1].ended = True
            score.interrupted = record.interrupted
        else:
            score.decisions += 1
        previous = record

    # A reward that no later episode has before its first decision was earned by an action that was not recorded.
    only_first_has_one = len(first_rewards) > 1 and first_rewards[0] != 0 and not any(first_rewards[1:])
    if episodes[0].whole_start is None and only_first_has_one:
        episodes[0].whole_start = False
    return episodes


def _is_start(first: DemoRecord) -> bool | None:
    """Whether a demo's first record begins an episode; None if that cannot be told.

    The recorder starts in Update, usually after the agent's first decision. Until then its stored action is zero.
    """
    if np.any(first.continuous) or np.any(first.discrete):
        return False
    if len(first.continuous):
        return True
    return None  # Zero is a discrete action like any other.
