"""The likely cause, when a game's recorded actions are not the model's greedy ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bridge.arrays import Array
from bridge.runner import Actions
from bridge.validate.recording import RecordedEpisode
from bridge.validate.replay import ReplayedDecision, Replayer
from bridge.validate.result import DifferenceCause
from bridge.validate.sampling import SamplingTest

# The largest difference in an action that rounding may explain.
MAX_ROUNDING = 1e-2
_EPISODES_TRIED = 8
# So many discrete decisions do not come out right by chance.
_CONVINCING_DECISIONS = 20
# Of an episode that memory may have outlived, the model is shown this many last decisions.
_MAX_EARLIER_DECISIONS = 256


@dataclass(frozen=True, kw_only=True)
class RecordingConditions:
    """What the player told us about a recording. `sampled` is None for a demo, which does not record it."""

    sampled: bool | None = None
    decides_late: bool = False


class CauseFinder:
    """Tests each cause against the `replayed` decisions of `episodes`, of which at least one differs."""

    def __init__(
        self,
        replayer: Replayer,
        episodes: Sequence[RecordedEpisode],
        replayed: Sequence[ReplayedDecision],
        conditions: RecordingConditions,
    ) -> None:
        self._replayer = replayer
        self._episodes = episodes
        self._replayed = replayed
        self._conditions = conditions
        self._differing = [step for step in replayed if step.differs]

    def likely_cause(self) -> DifferenceCause:
        """The first cause that fits, from the one with the strongest evidence down."""
        replayer, conditions = self._replayer, self._conditions
        is_continuous = bool(replayer.behavior.continuous)
        if len(self._replayed) > 1 and all(_is_zero(step.decision.actions) for step in self._replayed):
            return "no-model"

        reproduced = self._reproduced_by_leftover_memory()
        if reproduced and (is_continuous or reproduced >= _CONVINCING_DECISIONS):
            return "memory"

        test = None
        like_samples = False
        if conditions.sampled is not False:
            test = SamplingTest(replayer.model, replayer.behavior, self._replayed, replayer.tolerance)
            like_samples = test.fits()
            if like_samples and (conditions.sampled or test.has_enough_decisions()):
                return "sampling"

        if reproduced or self._has_pattern_of_leftover_memory(test):
            return "memory"
        if max(step.gap for step in self._differing) <= MAX_ROUNDING:
            return "rounding"
        # Sampled continuous actions are never exactly the greedy ones.
        mostly_greedy = is_continuous and len(self._differing) < len(self._replayed) / 2
        if like_samples and not mostly_greedy:
            return "sampling-or-model"
        return "another-model"

    def _reproduced_by_leftover_memory(self) -> int:
        """How many decisions come out right with the memory that ML-Agents leaves; 0 if that explains too little."""
        episodes = list(dict.fromkeys(step.episode for step in self._differing))
        if not self._replayer.model.has_memory or not all(episode.follows_end for episode in episodes):
            return 0
        tried = episodes[:_EPISODES_TRIED]
        reproduced = []
        for episode in tried:
            previous = self._episodes[self._episodes.index(episode) - 1]
            if any(self._replayer.agrees(episode, history) for history in _possible_histories(previous, episode)):
                reproduced.append(episode)
        if len(reproduced) < len(tried) / 2:
            return 0
        return sum(len(episode.decisions) for episode in reproduced)

    def _has_pattern_of_leftover_memory(self, test: SamplingTest | None) -> bool:
        """With several agents, what is left over comes from another one's row, and only its pattern can be seen."""
        if not self._replayer.model.has_memory:
            return False
        if self._conditions.decides_late:
            return True

        # An agent's first episode begins with empty memory, so it must agree.
        in_first_episodes = [step for step in self._replayed if not step.episode.follows_end]
        if not any(step.differs for step in in_first_episodes):
            differing_episodes = {step.episode for step in self._differing}
            if len(in_first_episodes) > 1 and len(differing_episodes) > 1:
                return True
            if self._differences_fade():
                return True

        # Sampled actions then fit the model only where the leftover is absent, or has faded.
        if test is None or test.fits():
            return False
        unaffected = []
        for step in test.tested:
            in_second_half = step.decision.step > len(step.episode.decisions) / 2
            unaffected.append(in_second_half or not step.episode.follows_end)
        if len(unaffected) < 2 * _CONVINCING_DECISIONS or sum(unaffected) < len(unaffected) / 2:
            return False
        return test.fits(unaffected)

    def _differences_fade(self) -> bool:
        """Whether the differences in the last third of episodes are under half of those in the first third."""
        early, late = [], []
        for step in self._replayed:
            length = len(step.episode.decisions)
            if step.decision.step <= length / 3:
                early.append(step.gap)
            elif step.decision.step > 2 * length / 3:
                late.append(step.gap)
        if len(self._differing) < 2 or not early or not late:
            return False
        return bool(np.mean(late) < np.mean(early) / 2)


def _possible_histories(previous: RecordedEpisode, episode: RecordedEpisode) -> list[list[list[Array]]]:
    """The observations that memory may hold when `episode` begins, for each way in which that comes about.

    ML-Agents runs the model once more for an agent that has ended. Barracuda blanks that row. Sentis blanks only
    images, so vectors stay as they were at the last decision. And a game's own code may never clear memory at all.
    """
    blank = [np.zeros_like(values) for values in episode.decisions[0].observations()]
    if not previous.decisions:
        return [[blank]]
    stale = []
    for empty, last in zip(blank, previous.decisions[-1].observations(), strict=True):
        is_image = empty.ndim == 4
        stale.append(empty if is_image else last)
    never_cleared = [decision.observations() for decision in previous.decisions[-_MAX_EARLIER_DECISIONS:]]
    return [[blank], [stale], never_cleared]


def _is_zero(actions: Actions) -> bool:
    return not actions.continuous.any() and not actions.discrete.any()
