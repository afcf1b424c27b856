"""The loop with a connected player: reports in, actions out, until every model has played its episodes."""

import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from bridge.behavior import Behavior
from bridge.errors import BridgeError, CheckError
from bridge.profile.validation import Validation
from bridge.runner import Actions, Runner
from bridge.validate.actions import RandomPolicy
from bridge.validate.assignment import ModelAssignment
from bridge.validate.models import LoadedModel
from bridge.validate.scores import BehaviorLog

if TYPE_CHECKING:
    from bridge.unity.player.reports import StepReport
    from bridge.unity.player.session import Player

# Gets the episodes done and the episodes in all.
Progress = Callable[[int, int], None]
# Gets the model, the behavior that it is to play, and a seed.
PolicyFactory = Callable[[LoadedModel, Behavior, int], Runner | RandomPolicy]

# How long a model with no behavior named waits for one that fits. Usually none will come: it is the wrong model.
UNNAMED_WAIT_STEPS = 300


class Rollout:
    """`logs` holds what each behavior with a model has played. It stays readable when `play` ends in an error."""

    def __init__(
        self, models: Mapping[str | None, LoadedModel], settings: Validation, make_policy: PolicyFactory
    ) -> None:
        self.logs: dict[str, BehaviorLog] = {}
        self.behaviors: dict[str, Behavior] = {}
        self.steps = 0
        self._assignment = ModelAssignment(models, settings)
        self._settings = settings
        self._make_policy = make_policy
        self._policies: dict[str, Runner | RandomPolicy] = {}

    def play(self, player: "Player", reports: dict[str, "StepReport"], progress: Progress) -> None:
        """Play until every model has its episodes. `reports` are those of the reset that starts them."""
        episodes = self._settings.episodes
        done = -1
        step_of_progress = 0
        time_of_progress = 0.0
        while True:
            if not reports.keys() <= self.behaviors.keys():
                self._add_behaviors(player.behaviors)
            self._record(reports)

            finished = sum(len(log.episodes.finished) for log in self.logs.values())
            if finished != done:
                done = finished
                step_of_progress = self.steps
                time_of_progress = time.monotonic()
                progress(done, (len(self.logs) + len(self._assignment.waiting)) * episodes)
            if self._is_over(self.steps - step_of_progress, time.monotonic() - time_of_progress):
                return

            reports = player.step(self._act(reports))
            self.steps += 1

    def mismatch(self) -> BridgeError | None:
        """Why a model has not played yet, if it fits none of the behaviors that have appeared."""
        if self.behaviors and None in self._assignment.waiting:
            return self._assignment.why_waiting(self.behaviors, self.steps)
        return None

    def _add_behaviors(self, behaviors: dict[str, Behavior]) -> None:
        self.behaviors = behaviors
        for name, model in self._assignment.assign(behaviors).items():
            if name not in self.logs:
                # Each behavior gets noise of its own.
                self._policies[name] = self._make_policy(model, behaviors[name], self._settings.seed + len(self.logs))
                self.logs[name] = BehaviorLog(name, behaviors[name], model, self._settings.episodes)

    def _record(self, reports: dict[str, "StepReport"]) -> None:
        for name, report in reports.items():
            if name in self.logs:
                self.logs[name].episodes.record(report)
                if report.ended.agent_ids:
                    self._policies[name].reset(report.ended.agent_ids)

    def _act(self, reports: dict[str, "StepReport"]) -> dict[str, Actions]:
        actions = {}
        for name, report in reports.items():
            if name in self.logs and report.deciding.agent_ids:
                actions[name] = self._policies[name].act(report.observations, report.masks, report.deciding.agent_ids)
                log = self.logs[name]
                log.actions.record(actions[name], report.masks)
                if log.observations.wants_step():
                    log.observations.add(report.observations)
        return actions

    def _is_over(self, idle_steps: int, idle_seconds: float) -> bool:
        """Whether all is played, given how long no episode has ended. Raises if waiting longer would not help."""
        max_steps = self._settings.max_steps
        if any(log.episodes.missing for log in self.logs.values()):
            if idle_steps < max_steps:
                return False
            self._use_later_episodes()
        waiting = self._assignment.waiting
        if not waiting:
            return True
        if None in waiting:
            max_steps = min(UNNAMED_WAIT_STEPS, max_steps)
        if idle_steps >= max_steps or idle_seconds >= self._settings.timeout:
            raise self._assignment.why_waiting(self.behaviors, self.steps)
        return False

    def _use_later_episodes(self) -> None:
        for log in self.logs.values():
            log.episodes.use_spares()
        for log in self.logs.values():
            if log.episodes.missing:
                raise unfinished_error(log.name, len(log.episodes.finished), self._settings)


def unfinished_error(behavior: str, ended: int, settings: Validation) -> CheckError:
    """The error for a behavior whose episodes stopped ending after `ended` of them."""
    fix = "Set Max Step on the agent or call EndEpisode"
    if settings.shipped:
        fix += " (disabling an agent is not recorded)"
    return CheckError(
        f"Only {ended} of {settings.episodes} episodes of {behavior} ended, and then none in {settings.max_steps} "
        f"steps. {fix}; if its episodes are just long, raise {settings.option('max_steps')}.",
        code="episodes-unfinished",
    )
