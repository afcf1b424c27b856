"""The verdict on recorded decisions: whether the game acted as the model does and, if not, the likely cause."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bridge.arrays import Array
from bridge.findings import Finding, Severity
from bridge.profile.validation import Validation
from bridge.runner import Actions
from bridge.validate.recording import RecordedEpisode
from bridge.validate.replay import Replayed, Replayer
from bridge.validate.result import DifferenceCause, ReplayResult
from bridge.validate.sampling import SamplingTest
from bridge.validate.scores import MEMORY_FIX, BehaviorLog

_EPISODES_TRIED = 8
# So many discrete decisions do not come out right by chance.
_CONVINCING_DECISIONS = 20
_ROUNDING = 1e-2
_TICK_THE_BOX = (
    "tick Deterministic Inference in Behavior Parameters (on ML-Agents 2.0, which has no such box, convert with "
    "`deterministic: true`)"
)
_CAUSES: dict[DifferenceCause, str] = {
    "memory": f"memory kept across episodes. {MEMORY_FIX}",
    "sampling": f"that sampling is switched on: the actions are like the model's samples. To stop it, {_TICK_THE_BOX}.",
    "sampling-or-model": (
        "that sampling is switched on, or else that another model played: the recording cannot tell the two apart. "
        f"Record more decisions, or {_TICK_THE_BOX}."
    ),
    "no-model": (
        "that no model drove the agent: every recorded action is zero. Set Model in Behavior Parameters, and look for "
        "errors in Unity's console."
    ),
    "rounding": (
        "rounding, as on a GPU or where a PNG sensor holds values that are not whole 255ths: no action is off by more "
        f"than {_ROUNDING:g}. It may also be a nearby checkpoint. Set Inference Device to Burst or raise the tolerance."
    ),
    "another-model": (
        "that another model played, or a person or a trainer did. Check Model and Behavior Type in Behavior "
        "Parameters. If they are right, `mlagents-bridge check` says whether Unity's engine computes it wrongly."
    ),
}


@dataclass(frozen=True, kw_only=True)
class KnownFacts:
    """What the player told us about a recording. `sampled` is None for a demo, which does not record it."""

    sampled: bool | None = None
    decides_late: bool = False


class ReplayVerdict:
    """Replays the `episodes` of one behavior. `result` and `findings` hold the outcome."""

    def __init__(
        self, log: BehaviorLog, episodes: Sequence[RecordedEpisode], settings: Validation, facts: KnownFacts
    ) -> None:
        self._log, self._episodes, self._settings, self._facts = log, list(episodes), settings, facts
        self._has_memory = bool(log.model.signature.memory_size)
        self._replayer = Replayer(log.model, log.behavior, settings.tolerance)
        self.findings: list[Finding] = []
        self._replayed = self._comparable()
        self._differing = [one for one in self._replayed if one.differs]
        cause = self._cause() if self._differing else None
        self.result = self._conclude(cause)

    @property
    def passed(self) -> bool:
        return not any(finding.severity == "error" for finding in self.findings)

    def _comparable(self) -> list[Replayed]:
        """The replayed decisions, without those that rest on what happened before the recording began."""
        replayed: list[Replayed] = []
        doubtful: list[Replayed] = []
        for episode in self._episodes:
            unknown = 0 if episode.whole_start else self._steps_with_history(episode)
            for one in self._replayer.replay(episode):
                if one.decision.step > unknown:
                    replayed.append(one)
                elif episode.whole_start is None:
                    doubtful.append(one)
        if replayed and any(one.differs for one in doubtful) and not any(one.differs for one in replayed):
            message = (
                f"The first episode of {self._log.name} differs from {self._log.model.path}, and all later ones agree. "
                "The recording probably began in the middle of that episode, so it was neither compared nor scored."
            )
            for one in doubtful:
                if one.differs:
                    one.episode.whole_start = False
            self.findings.append(Finding("actions-not-compared", "warning", message))
            return replayed
        order = {episode: position for position, episode in enumerate(self._episodes)}
        return sorted(doubtful + replayed, key=lambda one: (order[one.episode], one.decision.step))

    def _steps_with_history(self, episode: RecordedEpisode) -> int:
        """How many decisions rest on earlier ones: in memory, or in a PNG stack, which fills only while recording."""
        if self._has_memory:
            return len(episode.decisions)
        return max((sensor.stacked_frames - 1 for sensor in self._log.behavior.sensors if sensor.compressed), default=0)

    def _cause(self) -> DifferenceCause:
        if len(self._replayed) > 1 and not any(_is_nonzero(one.decision.actions) for one in self._replayed):
            return "no-model"
        reproduced = self._reproduced_by_leftover_memory()
        if reproduced and (self._log.behavior.continuous or reproduced >= _CONVINCING_DECISIONS):
            return "memory"
        test = None
        if self._facts.sampled is not False:
            test = SamplingTest(self._log.model, self._log.behavior, self._replayed, self._settings.tolerance)
            if test.fits() and (self._facts.sampled or test.is_telling()):
                return "sampling"
        if reproduced or self._looks_like_leftover_memory(test):
            return "memory"
        if max(one.gap for one in self._differing) <= _ROUNDING:
            return "rounding"
        # Sampled continuous actions are never exactly the greedy ones.
        mostly_greedy = self._log.behavior.continuous and 2 * len(self._differing) < len(self._replayed)
        if test and test.fits() and not mostly_greedy:
            return "sampling-or-model"
        return "another-model"

    def _reproduced_by_leftover_memory(self) -> int:
        """How many decisions come out right with the memory that ML-Agents leaves; 0 if that explains too little."""
        episodes = list(dict.fromkeys(one.episode for one in self._differing))
        if not self._has_memory or not all(episode.follows_end for episode in episodes):
            return 0
        tried = episodes[:_EPISODES_TRIED]
        reproduced = []
        for episode in tried:
            before = self._episodes[self._episodes.index(episode) - 1]
            if any(self._replayer.agrees(episode, earlier) for earlier in _leftovers(before, episode)):
                reproduced.append(episode)
        if 2 * len(reproduced) < len(tried):
            return 0
        return sum(len(episode.decisions) for episode in reproduced)

    def _looks_like_leftover_memory(self, test: SamplingTest | None) -> bool:
        """With several agents, what is left over comes from another one's row, and only its pattern can be seen."""
        if not self._has_memory:
            return False
        if self._facts.decides_late:
            return True
        first_episodes = [one for one in self._replayed if not one.episode.follows_end]
        if not any(one.differs for one in first_episodes):
            differing_episodes = {one.episode for one in self._differing}
            if (len(first_episodes) > 1 and len(differing_episodes) > 1) or self._differences_fade():
                return True
        if test is None or test.fits():
            return False
        unaffected = [
            not one.episode.follows_end or 2 * one.decision.step > len(one.episode.decisions) for one in test.tested
        ]
        return 2 * sum(unaffected) >= len(unaffected) >= 2 * _CONVINCING_DECISIONS and test.fits(unaffected)

    def _differences_fade(self) -> bool:
        early, late = [], []
        for one in self._replayed:
            if 3 * one.decision.step <= len(one.episode.decisions):
                early.append(one.gap)
            elif 3 * one.decision.step > 2 * len(one.episode.decisions):
                late.append(one.gap)
        return len(self._differing) > 1 and bool(early and late) and bool(np.mean(late) < np.mean(early) / 2)

    def _conclude(self, cause: DifferenceCause | None) -> ReplayResult:
        log = self._log
        # Sampling is Unity's default, and a fault only where the game was said to be deterministic.
        sampled = cause == "sampling" and (self._facts.sampled or not self._settings.deterministic)
        if sampled:
            how = _TICK_THE_BOX
            if self._facts.sampled and not self._settings.deterministic:
                how = f"give {self._settings.option('deterministic')}"
            message = (
                f"Sampling is switched on for {log.name}, and Unity's noise is not recorded, so its actions could not "
                f"be compared one by one. Taken together, they are like samples of {log.model.path}."
            )
            if self._has_memory and self._facts.sampled is None:
                message += " A small effect of memory kept across episodes would not show."
            # A player has told us which model ran. In a demo, a very similar one would pass too.
            severity: Severity = "note" if self._facts.sampled else "warning"
            self.findings.append(Finding("actions-not-compared", severity, f"{message} To compare them, {how}."))
        elif cause:
            self.findings.append(Finding("actions-differ", "error", self._difference_message(cause)))
        elif not self._replayed:
            message = (
                f"The recording of {log.name} holds no decision that can be replayed. Record for longer; a model "
                "with memory needs an episode from its start."
            )
            self.findings.append(Finding("actions-not-compared", "error", message))

        compared = [] if sampled else self._replayed
        differing = [] if sampled else self._differing
        return ReplayResult(
            behavior=log.name,
            decisions=sum(len(episode.decisions) for episode in self._episodes),
            compared=len(compared),
            differing=len(differing),
            largest=max((one.gap for one in compared), default=None),
            first_difference=differing[0].decision.number if differing else None,
            cause=cause if differing else None,
            sampled=cause == "sampling" or bool(self._facts.sampled),
        )

    def _difference_message(self, cause: DifferenceCause) -> str:
        first = self._differing[0]
        decision = first.decision
        text = _CAUSES[cause]
        if cause == "another-model" and self._has_memory and all(one.episode.follows_end for one in self._replayed):
            text += f" The first episode was not recorded whole, so it may also be {_CAUSES['memory']}"
        return (
            f"{self._log.name} did not act as {self._log.model.path} does on {len(self._differing)} of "
            f"{len(self._replayed)} decisions. The first is decision {decision.number} of {decision.demo.path.name} "
            f"(episode {first.episode.number}, step {decision.step}): the game took {_text(decision.actions)}, and the "
            f"model's greedy action is {_text(first.greedy)}. The likely cause is {text}"
        )


def _leftovers(before: RecordedEpisode, episode: RecordedEpisode) -> list[list[list[Array]]]:
    """The observations that memory may hold when `episode` begins, for each way in which that comes about.

    ML-Agents runs the model once more for an agent that has ended. Barracuda blanks that row. Sentis blanks only
    images, so vectors stay as they were at the last decision. And a game's own code may never clear memory at all.
    """
    blank = [np.zeros_like(values) for values in episode.decisions[0].observations()]
    if not before.decisions:
        return [[blank]]
    last = before.decisions[-1].observations()
    stale = [empty if empty.ndim == 4 else values for empty, values in zip(blank, last, strict=True)]
    return [[blank], [stale], [decision.observations() for decision in before.decisions[-256:]]]


def _is_nonzero(actions: Actions) -> bool:
    return bool(actions.continuous.any() or actions.discrete.any())


def _text(actions: Actions) -> str:
    values = [f"{value:.5g}" for value in actions.continuous[0]] + [str(index) for index in actions.discrete[0]]
    if len(values) > 12:
        values[12:] = ["..."]
    return f"[{', '.join(values)}]"
