"""The loop: reports in, actions out, until every model has played its episodes."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bridge.behavior import Behavior
from bridge.errors import BridgeError, CheckError
from bridge.runner import Runner
from bridge.validate.actions import ActionLog, RandomPolicy
from bridge.validate.episodes import EpisodeLog
from bridge.validate.models import Cast, Model

if TYPE_CHECKING:
    from bridge.unity.player.reports import Report
    from bridge.unity.player.session import Player

Progress = Callable[[int, int], None]
Policies = Callable[[Model, Behavior, int], Runner | RandomPolicy]

# How long a model with no behavior named waits for one that fits. Usually none will come: it is the wrong model.
UNNAMED_PATIENCE = 300


@dataclass
class Seat:
    """One behavior of one team, and the model that plays it."""

    model: Model
    policy: Runner | RandomPolicy
    episodes: EpisodeLog
    actions: ActionLog
    replaced: int = 0


class Rollout:
    """`seats` and `steps` stay readable when `play` ends in an error. `policies` gets each seat's number last."""

    def __init__(self, cast: Cast, episodes: int, max_steps: int, timeout: float) -> None:
        self.seats: dict[str, Seat] = {}
        self.behaviors: dict[str, Behavior] = {}
        self.steps = 0
        self._cast, self._episodes, self._max_steps, self._timeout = cast, episodes, max_steps, timeout

    def play(self, player: "Player", reports: dict[str, "Report"], policies: Policies, progress: Progress) -> None:
        """`reports` are those of the reset that starts the episodes."""
        seats, done, last_step, last_time = self.seats, -1, 0, 0.0
        while True:
            if not reports.keys() <= self.behaviors.keys():
                self._admit(player.behaviors, policies)
            for name, report in reports.items():
                if seat := seats.get(name):
                    seat.episodes.record(report)
                    if report.ended.agent_ids:
                        seat.policy.reset(report.ended.agent_ids)

            missing, waiting = sum(seat.episodes.missing for seat in seats.values()), self._cast.waiting
            if (now_done := len(seats) * self._episodes - missing) != done:
                done, last_step, last_time = now_done, self.steps, time.monotonic()
                progress(done, (len(seats) + len(waiting)) * self._episodes)
            idle = self.steps - last_step
            if missing and idle >= self._max_steps:
                self._settle_for_later_episodes()
            if not missing or idle >= self._max_steps:
                if not waiting:
                    return
                patience = min(UNNAMED_PATIENCE, self._max_steps) if None in waiting else self._max_steps
                if idle >= patience or time.monotonic() - last_time >= self._timeout:
                    raise self._cast.absence(self.behaviors, self.steps)

            actions = {}
            for name, report in reports.items():
                if (seat := seats.get(name)) and report.deciding.agent_ids:
                    actions[name] = seat.policy.act(report.observations, report.masks, report.deciding.agent_ids)
                    seat.actions.record(actions[name], report.masks)
            reports = player.step(actions)
            self.steps += 1

    def misfit(self) -> BridgeError | None:
        """Why a model has not played yet, if it fits none of the behaviors that have appeared."""
        return self._cast.absence(self.behaviors, self.steps) if self.behaviors and None in self._cast.waiting else None

    def _admit(self, behaviors: dict[str, Behavior], policies: Policies) -> None:
        self.behaviors = behaviors
        for name, model in self._cast.assign(behaviors).items():
            if name not in self.seats:
                policy = policies(model, behaviors[name], len(self.seats))
                actions = ActionLog(behaviors[name], model.bounds, f"{model.path}, playing {name},")
                self.seats[name] = Seat(model, policy, EpisodeLog(self._episodes), actions)

    def _settle_for_later_episodes(self) -> None:
        for seat in self.seats.values():
            seat.replaced += seat.episodes.use_spares()
        for name, seat in self.seats.items():
            if seat.episodes.missing:
                raise CheckError(
                    f"Only {len(seat.episodes.finished)} of {self._episodes} episodes of {name} ended, and then none "
                    f"in {self._max_steps} steps. Set Max Step on the agent or call EndEpisode; if its episodes are "
                    "just long, raise --max-steps.",
                    code="episodes-unfinished",
                )
